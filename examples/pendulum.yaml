# Continuous actions. A short horizon and a higher rate suit this env.
env: Pendulum-v1
observation_filter: MeanStdFilter
gamma: 0.9
lr: 1e-3
evaluation_interval: 5
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: -200
  num_env_steps_sampled_lifetime: 200_000
