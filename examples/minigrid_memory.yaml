# Look at the object in the first room, and go to the one like it at the end of the hall. A success pays just under 1.
env: MiniGrid-MemoryS7-v0
# Standardised one-hot codes make the few cells that hold an object stand out from the walls. Without that, the policy
# stays at 0.62: it uses what it happens to see at the start, and never turns to look.
env_wrappers:
  - minigrid.wrappers:OneHotPartialObsWrapper
  - minigrid.wrappers:ImgObsWrapper
  - gymnasium.wrappers:FlattenObservation
observation_filter: MeanStdFilter
entropy_coeff: 0.02
num_epochs: 4
num_env_runners: 0
num_envs_per_env_runner: 32
model:
  core: gru
  fcnet_hiddens: [128]
  fcnet_activation: relu
  vf_share_layers: true
evaluation_interval: 10
evaluation_duration: 20
stop:
  evaluation/env_runners/episode_return_mean: 0.85
  num_env_steps_sampled_lifetime: 3_000_000
