# Any algorithm can be recurrent: add algorithm=DQN, or algorithm=SAC env_config.continuous=true.
env: memory_envs:CueRecall
model: {use_lstm: true, lstm_cell_size: 32, max_seq_len: 8, fcnet_hiddens: [32]}
evaluation_interval: 1
evaluation_duration: 100
stop:
  evaluation/env_runners/episode_return_mean: 0.9
  num_env_steps_sampled_lifetime: 50_000
