from ray_rl.rllib.callbacks import CheckedCallbacks  # noqa: F401
