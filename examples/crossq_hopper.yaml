# CrossQ on its defaults: one update for each env step. Needs the `envs` extra. Try env=HalfCheetah-v5 too.
algorithm: CrossQ
env: Hopper-v5
evaluation_interval: 2
evaluation_duration: 10
stop:
  num_env_steps_sampled_lifetime: 100_000
