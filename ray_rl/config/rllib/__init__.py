"""Everything that translates RLlib's settings: older names, experiment files, and settings that ray_rl lacks."""
