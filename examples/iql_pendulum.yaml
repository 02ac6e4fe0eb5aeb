# Learn a better controller than the weak, noisy one that was recorded. Record it with `python examples/controllers.py`.
algorithm: IQL
input: pendulum/weak-v0
env: Pendulum-v1
evaluation_interval: 2
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  training_iteration: 8
