# MuJoCo, on the defaults. Needs the `envs` extra.
env: HalfCheetah-v5
evaluation_interval: 25
stop:
  evaluation/env_runners/episode_return_mean: 3000
  num_env_steps_sampled_lifetime: 1_000_000
