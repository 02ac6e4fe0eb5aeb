"""Finding envs, making them, and stepping several at once.

`source.find_env` resolves the `env` setting, and `factory.make_envs` builds the `Envs` of `protocol.py`: a list of
single-agent envs, a vector env, or multi-agent envs.
"""
