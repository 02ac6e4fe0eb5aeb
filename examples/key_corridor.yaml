# Find the key behind one door, unlock another and pick up the ball. Only the ball pays, which chance seldom reaches.
# It needs `pip install minigrid`.
env: MiniGrid-KeyCorridorS3R2-v0
curiosity: true
evaluation_interval: 20
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 0.85
  num_env_steps_sampled_lifetime: 1_000_000
