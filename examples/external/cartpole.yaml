# PPO on its defaults, for simulators that call in. Start any number of client.py or client.mjs beside it.
external_env: true  # on http://127.0.0.1:9900
observation_space: {type: Box, shape: [4]}
action_space: {type: Discrete, n: 2}
stop:
  env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 200_000
