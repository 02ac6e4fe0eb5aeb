"""Watching episodes as they are played: their totals, their frames, and the trace under a video."""
