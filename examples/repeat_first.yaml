# Name the episode's first card, at each of 831 steps.
env: popgym-RepeatFirstHard-v0
horizon: 32  # so that every training sequence has a first card. Evaluation plays whole episodes
gamma: 0
lr: 3e-3
num_epochs: 4
num_env_runners: 0
num_envs_per_env_runner: 32
model:
  core: gru
  max_seq_len: 32
  fcnet_hiddens: [16]
  vf_share_layers: true
evaluation_interval: 5
evaluation_config:
  horizon: null
stop:
  evaluation/env_runners/episode_return_mean: 0.9
  num_env_steps_sampled_lifetime: 5_000_000
