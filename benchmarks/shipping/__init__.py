"""Serving a policy, and learning from what it logged."""
