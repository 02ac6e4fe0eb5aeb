# Connect four, learned against past selves. Run it in this folder, where bots.py is. It needs the `envs` extra.
env: classic/connect_four-v3
self_play:
  snapshot_interval: 5
  pool_size: 10
  opponent_sampling: prioritized
  opponents:
    random: random
    take_or_block: bots:take_or_block
num_envs_per_env_runner: 32
train_batch_size: 8192
minibatch_size: 512
num_epochs: 3
lambda: 0.8
entropy_coeff: 0.03
model:
  conv_filters: [[128, 4, 1, valid]]
  fcnet_hiddens: [128]
lr: 1e-3
evaluation_interval: 10
evaluation_duration: 100
evaluation_config:
  record_env: true
  record_fps: 2
stop:
  evaluation/opponents/take_or_block/win_rate: 0.85
  num_env_steps_sampled_lifetime: 3_000_000
