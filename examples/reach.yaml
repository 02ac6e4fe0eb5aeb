# A reward only at the goal. Without hindsight, SAC hardly ever sees one.
algorithm: SAC
env: reach:Reach
hindsight: true
evaluation_interval: 1
evaluation_duration: 50
evaluation_config:
  record_env: true
stop:
  evaluation/env_runners/success_rate: 0.95
  num_env_steps_sampled_lifetime: 10_000
