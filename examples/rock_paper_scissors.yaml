# Whatever `main` plays is soon beaten, but the pool's average play stays near a third each. Needs the `envs` extra.
env: classic/rps-v2
self_play:
  snapshot_interval: 1
  pool_size: 100
entropy_coeff: 0.2
stop:
  num_env_steps_sampled_lifetime: 200_000
