"""Flows: who samples and who learns, and when."""
