"""Finding envs, making them, and stepping several at once.

`source.find_env` resolves the `env` setting, and `factory.make_envs` builds `SingleAgentEnvs` or `MultiAgentEnvs`.
"""
