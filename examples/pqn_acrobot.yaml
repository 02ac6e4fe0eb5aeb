# PQN on its defaults: Q-learning with no replay or target network.
algorithm: PQN
env: Acrobot-v1
evaluation_interval: 5
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: -100
  num_env_steps_sampled_lifetime: 300_000
