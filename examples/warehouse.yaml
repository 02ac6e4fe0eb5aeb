# An env of your own, in its own units. For DQN, add algorithm=DQN env_config.pallets=true.
env: warehouse:Warehouse
stop:
  num_env_steps_sampled_lifetime: 150_000
