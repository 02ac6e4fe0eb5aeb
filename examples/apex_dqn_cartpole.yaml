# Ape-X: two actors that explore at different levels, and a third that holds the replay.
algorithm: APEX_DQN
env: CartPole-v1
evaluation_interval: 1
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 500_000
