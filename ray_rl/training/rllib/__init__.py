"""What lets a `Trainer` stand in for RLlib's `Algorithm` in a script: its other methods, and what they give."""
