# R2D2 is DQN with an LSTM. Without the velocities, CartPole cannot be balanced without memory.
algorithm: R2D2
env: memory_envs:cartpole_without_velocities
model: {fcnet_hiddens: [64], head_fcnet_hiddens: [64], lstm_use_prev_action: true}
evaluation_interval: 4
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 350
  num_env_steps_sampled_lifetime: 500_000
