# CartPole with its velocities hidden, so the policy has to remember. Add model.core=gru for a GRU.
env: memory_envs:cartpole_without_velocities
observation_filter: MeanStdFilter
model:
  use_lstm: true
  fcnet_hiddens: [64]
  lstm_use_prev_action: true
train_batch_size: 1024
lr: [[0, 2e-3], [200_000, 2e-4]]
gamma: 0.98
evaluation_interval: 5
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 200_000
