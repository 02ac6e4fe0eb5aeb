# Masked self-play: one policy takes both seats. The mask in the observation is found by itself. Needs the `envs` extra.
env: classic/tictactoe-v3
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
entropy_coeff: 0.1  # keeps it meeting the positions that a careless opponent leads to
num_epochs: 5
evaluation_interval: 25
evaluation_config:
  record_env: true
  explore: true
  record_fps: 2
stop:
  num_env_steps_sampled_lifetime: 300_000
