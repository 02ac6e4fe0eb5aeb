"""Where steps come from: envs, or a dataset."""
