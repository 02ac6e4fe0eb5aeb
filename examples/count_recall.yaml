# Say how often a given colour has been dealt so far.
env: popgym-CountRecallEasy-v0
gamma: 0
num_epochs: 4
entropy_coeff: 0.05
num_env_runners: 0
num_envs_per_env_runner: 32
model:
  core: lmu
  core_config: {window: 128, order: 4, channels: 8}  # the lowest polynomial is a count
  lstm_cell_size: 128
  fcnet_hiddens: [32]
  head_fcnet_hiddens: [128]
  fcnet_activation: relu
  vf_share_layers: true
evaluation_interval: 10
stop:
  evaluation/env_runners/episode_return_mean: 0.55
  num_env_steps_sampled_lifetime: 5_000_000
