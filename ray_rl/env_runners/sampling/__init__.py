"""Sampling fragments for training, from envs of one agent or several."""
