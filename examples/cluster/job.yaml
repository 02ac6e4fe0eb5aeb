# Env runners go wherever there is a CPU. The learner and the evaluation runner each go to a node that has their resource.
env: memory_envs:cartpole_without_velocities
model: {use_lstm: true}
num_learners: 1
custom_resources_per_learner: {learns: 1}  # with a GPU node, `num_gpus: 1` instead
evaluation_interval: 5
evaluation_config:
  record_env: true
  custom_resources_per_env_runner: {renders: 1}
stop:
  evaluation/env_runners/episode_return_mean: 475
  num_env_steps_sampled_lifetime: 200_000
