# It needs `pip install minatar`. The network is that of MinAtar's paper.
env: MinAtar/Breakout-v1
model:
  conv_filters: [[16, 3, 1, valid]]
  fcnet_hiddens: [128]
num_envs_per_env_runner: 32
train_batch_size: 4096
minibatch_size: 512
lr: 0.002
evaluation_interval: 20
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 15
  num_env_steps_sampled_lifetime: 3_000_000
