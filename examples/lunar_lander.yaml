# PPO on its defaults. It needs `pip install box2d`.
env: LunarLander-v3
evaluation_interval: 20
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 200
  num_env_steps_sampled_lifetime: 1_000_000
