"""What the defaults achieve when they are given only an env's name."""
