# MiniGrid by its id: the grid's codes are one-hot and the mission is read as words. It needs `pip install minigrid`.
env: MiniGrid-DoorKey-5x5-v0
evaluation_interval: 5
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 0.9
  num_env_steps_sampled_lifetime: 200_000
