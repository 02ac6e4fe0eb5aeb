"""Turning fragments into new weights."""
