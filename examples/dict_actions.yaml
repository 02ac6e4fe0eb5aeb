# A choice and a Box in one action. Add algorithm=APPO or algorithm=IMPALA to try those.
env: dict_actions:Workshop
gamma: 0  # the jobs are independent
model:
  log_std_init: -1.5  # wider noise is often clipped to the Box, which pulls the mean towards its edges
evaluation_interval: 2
evaluation_duration: 20
stop:
  evaluation/env_runners/episode_return_mean: 0.95
  num_env_steps_sampled_lifetime: 100_000
