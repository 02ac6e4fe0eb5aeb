# The most profit that loses at most 750 items of demand in a year, on average. `lost_demand` is a key of the env's info.
env: warehouse:Warehouse
constraints:
  lost_demand: 750
stop:
  num_env_steps_sampled_lifetime: 500_000
