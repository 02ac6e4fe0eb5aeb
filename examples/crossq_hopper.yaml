# CrossQ with the paper's single env and warm-up, and one update for each env step. Needs the `envs` extra.
# Try env=HalfCheetah-v5 too.
algorithm: CrossQ
env: Hopper-v5
num_envs_per_env_runner: 1
num_steps_sampled_before_learning_starts: 5000
evaluation_interval: 2
evaluation_config:
  num_envs_per_env_runner: 10
stop:
  num_env_steps_sampled_lifetime: 100_000
