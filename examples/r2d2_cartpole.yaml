# DQN with an LSTM is R2D2. Without the velocities, CartPole cannot be balanced without memory.
algorithm: DQN
env: memory_envs:cartpole_without_velocities
model: {use_lstm: true, max_seq_len: 16, fcnet_hiddens: [64], head_fcnet_hiddens: [64], lstm_use_prev_action: true}
burn_in_len: 4
n_step: 5
train_batch_size: 512
observation_filter: MeanStdFilter
evaluation_interval: 4
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/episode_return_mean: 350
  num_env_steps_sampled_lifetime: 500_000
