# A choice and a Box in one action. Add algorithm=APPO or algorithm=IMPALA to try those.
env: dict_actions:Workshop
gamma: 0  # the jobs are independent
evaluation_interval: 2
evaluation_duration: 20
stop:
  evaluation/env_runners/episode_return_mean: 0.95
  num_env_steps_sampled_lifetime: 100_000
