# TD3 on its defaults: one update for each env step.
algorithm: TD3
env: Pendulum-v1
evaluation_interval: 1
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: -200
  num_env_steps_sampled_lifetime: 20_000
