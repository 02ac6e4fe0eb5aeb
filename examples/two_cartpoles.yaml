# Two agents with a policy each, one of them recurrent, on one of RLlib's example envs. The return is their sum.
env: ray.rllib.examples.envs.classes.multi_agent:MultiAgentCartPole
env_config:
  num_agents: 2
num_env_runners: 0  # importing RLlib in an actor takes longer than this whole run
multiagent:
  policies:
    plain: {}
    recurrent:
      model: {core: gru, fcnet_hiddens: [64]}
  policy_mapping_fn: {0: plain, 1: recurrent}
evaluation_interval: 5
evaluation_duration: 20
evaluation_num_env_runners: 0
stop:
  evaluation/env_runners/episode_return_mean: 900
  num_env_steps_sampled_lifetime: 300_000
