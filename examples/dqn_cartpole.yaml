# DQN on its defaults: double and duelling, with 3-step returns.
algorithm: DQN
env: CartPole-v1
evaluation_interval: 2
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 100_000
