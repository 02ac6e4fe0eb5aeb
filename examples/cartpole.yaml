# PPO on its defaults, with two sampling actors and an evaluation actor that records a video each round.
env: CartPole-v1
evaluation_interval: 5
evaluation_duration: 20
evaluation_config:
  record_env: true
  num_cpus_per_env_runner: 0  # evaluation takes turns with sampling, so it needs no CPU of its own
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 100_000
