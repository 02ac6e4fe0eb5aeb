# Two agents that see only two cells around them must lift each food together. It needs `pip install lbforaging`.
env: Foraging-2s-8x8-2p-2f-coop-v3
env_wrappers: [agents_from_tuple]
model:
  critic_input: all
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
observation_filter: MeanStdFilter
num_env_runners: 0
num_envs_per_env_runner: 64
train_batch_size: 8192
minibatch_size: 2048
num_epochs: 4
evaluation_interval: 20
evaluation_duration: 100
evaluation_config:
  explore: true  # an agent that sees nothing must wander
stop:
  evaluation/env_runners/episode_return_mean: 0.8
  num_env_steps_sampled_lifetime: 10_000_000
