"""Replay: steps kept in preallocated arrays, and batches drawn from them."""
