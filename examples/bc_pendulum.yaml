# Clone a scripted controller. Record it first, with `python examples/controllers.py`.
algorithm: BC
input: pendulum/scripted-v0
env: Pendulum-v1
evaluation_interval: 10
evaluation_duration: 20
evaluation_config:
  record_env: true
stop:
  training_iteration: 60
