"""The worker that steps envs with a policy. `EnvRunner` samples fragments for training and plays episodes for
evaluation, through the `single_agent` or the `multi_agent` sampler.
"""
