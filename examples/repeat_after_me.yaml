# Say what was shown two steps ago: an LSTM behind a tokenizer of your own, on one of RLlib's example envs.
env: ray.rllib.examples.envs.classes.repeat_after_me_env:RepeatAfterMeEnv
env_config:
  repeat_delay: 2
num_env_runners: 0  # importing RLlib in an actor takes longer than this whole run
model:
  tokenizer: custom_parts:Embedding
  use_lstm: true
gamma: 0.5  # an answer is rewarded at once
evaluation_interval: 2
evaluation_num_env_runners: 0
stop:
  evaluation/env_runners/episode_return_mean: 90
  num_env_steps_sampled_lifetime: 100_000
