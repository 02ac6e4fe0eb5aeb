"""Showing a run: its `page`, its `tensorboard` events and its progress in the `terminal`, all made from results."""
