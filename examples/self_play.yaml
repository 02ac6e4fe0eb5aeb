# Connect four, learned against past selves. Run it in this folder, where bots.py is. It needs the `envs` extra.
env: classic/connect_four-v3
self_play:
  opponents:
    random: random
    take_or_block: bots:take_or_block
num_env_runners: 0
num_envs_per_env_runner: 64
train_batch_size: 8192
minibatch_size: 512
num_epochs: 5
gamma: 0.9
lambda: 0.7
entropy_coeff: [[0, 0.15], [3e6, 0.08]]  # with less, it learns a few openings against its past selves and no more
lr: [[0, 1e-3], [1.5e6, 1e-3], [3e6, 1e-4]]
model:
  conv_filters: [[256, 4, 1, valid]]
  fcnet_hiddens: [128]
evaluation_interval: 20
evaluation_duration: 100
evaluation_config:
  record_env: true
  record_fps: 2
stop:
  num_env_steps_sampled_lifetime: 3_000_000
