# Three agents learn to cover three landmarks. Their spaces are equal, so they share one policy. Needs the `envs` extra.
env: mpe/simple_spread-v4
env_config:
  max_cycles: 25
gamma: 0.95
minibatch_size: 512
evaluation_interval: 25
evaluation_duration: 40
evaluation_config:
  record_env: true
stop:
  num_env_steps_sampled_lifetime: 200_000
