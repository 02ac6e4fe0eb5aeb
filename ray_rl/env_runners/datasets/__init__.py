"""Reading stored episodes, in place of stepping envs."""
