"""Env runners: the workers that step envs with a policy, for training or for evaluation."""
