"""Evaluation: one `round` of episodes, the `schedule` of rounds in training, and `standalone` for a checkpoint."""
