"""Settings, under ray_rl's own names: their definitions (`settings`, `algorithm`, `offline`, `model`, `multiagent`),
what each `needs`, the `model_defaults`, checking them (`parse`), reading them from `files` and storing them as JSON
(`stored`).
"""
