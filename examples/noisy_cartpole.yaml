# Balance a pole from noisy positions, with no velocities.
env: popgym-NoisyPositionOnlyCartPoleMedium-v0
gamma: 0.98
train_batch_size: 8192
minibatch_size: 1024
num_epochs: 5
num_env_runners: 0
num_envs_per_env_runner: 64
model:
  core: lmu
  core_config: {window: 32, order: 8, channels: 4}
  max_seq_len: 32
  lstm_use_prev_action: true
  fcnet_hiddens: []
evaluation_interval: 4
evaluation_duration: 50
stop:
  evaluation/env_runners/episode_return_mean: 0.6
  num_env_steps_sampled_lifetime: 5_000_000
