# Double, duelling DQN with prioritised replay.
algorithm: DQN
env: CartPole-v1
n_step: 3
evaluation_interval: 2
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 100_000
