# CartPole with its velocities hidden, so the policy has to remember. Add model.core=gru for a GRU.
env: memory_envs:cartpole_without_velocities
model:
  use_lstm: true
  lstm_use_prev_action: true
evaluation_interval: 2
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 200_000
