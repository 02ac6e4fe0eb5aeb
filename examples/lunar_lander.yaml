# It needs `pip install box2d`.
env: LunarLander-v3
gamma: 0.999
lambda: 0.98
entropy_coeff: 0.01
train_batch_size: 4096
evaluation_interval: 10
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 200
  num_env_steps_sampled_lifetime: 1_000_000
