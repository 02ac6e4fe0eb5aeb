# MuJoCo, with both normalisers and a falling learning rate. Needs the `envs` extra.
env: HalfCheetah-v5
observation_filter: MeanStdFilter
num_envs_per_env_runner: 4
model:
  fcnet_hiddens: [256, 256]
  log_std_init: -1.0
lr: [[0, 3e-4], [1_000_000, 0]]
gamma: 0.98
lambda: 0.92
evaluation_interval: 25
stop:
  evaluation/env_runners/episode_return_mean: 3000
  num_env_steps_sampled_lifetime: 1_000_000
