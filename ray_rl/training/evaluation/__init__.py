"""The evaluation pool: its rounds, and when they run."""
