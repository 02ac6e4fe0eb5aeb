"""The settings that all algorithms share, their older names, and the files they come in."""
