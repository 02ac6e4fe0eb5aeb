# IMPALA on its defaults: two actors sample all the time, while the driver learns from what they have sent.
algorithm: IMPALA
env: CartPole-v1
min_sample_timesteps_per_iteration: 4096
evaluation_interval: 2
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 450
  num_env_steps_sampled_lifetime: 500_000
