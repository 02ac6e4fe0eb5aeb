# Name the card of 32 steps ago. With env=popgym-RepeatPreviousHard-v0, it is that of 64 steps ago.
env: popgym-RepeatPreviousMedium-v0
gamma: 0.5  # each answer is paid at once
num_env_runners: 0
num_envs_per_env_runner: 32
model:
  core: attention
evaluation_interval: 2
stop:
  evaluation/env_runners/episode_return_mean: 0.95
  num_env_steps_sampled_lifetime: 2_000_000
