"""Simulators that are batched, slow, or in another process."""
