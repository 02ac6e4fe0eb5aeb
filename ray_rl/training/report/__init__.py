"""Seeing a run: its page, and its TensorBoard events. Both are made from its results alone."""
