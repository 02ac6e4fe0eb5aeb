# Connect four, learned against past selves. Run it in this folder, where bots.py is. It needs the `envs` extra.
env: classic/connect_four-v3
self_play:
  snapshot_interval: 3
  pool_size: 3  # older selves miss their wins, and so do not teach it to block
  first_self_share: 0  # nor does the first, which plays at random
  opponents:
    random: random
    take_or_block: bots:take_or_block
num_env_runners: 0
num_envs_per_env_runner: 64
train_batch_size: 8192
# A short horizon ties a win or a loss to the last few moves. With 0.9, it learns openings and overlooks threats.
gamma: 0.45
lambda: 0.1
entropy_coeff: [[0, 0.25], [3e6, 0.2]]
lr: [[0, 1.5e-3], [1.2e6, 1.5e-3], [3e6, 5e-5]]
model:
  conv_filters: [[96, 7, 1, same], [48, 1, 1, same], [32, [6, 1], 1, valid]]  # every line through a cell, then columns
  fcnet_hiddens: []
evaluation_interval: 20
evaluation_duration: 100
evaluation_config:
  record_env: true
  record_fps: 2
stop:
  num_env_steps_sampled_lifetime: 2_990_000
