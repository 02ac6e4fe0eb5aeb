"""An RLlib user's Ape-X script, with one change: `ray_rl.trainable("APEX_DDPG")` where it said "APEX_DDPG".

Waterworld's last release is PettingZoo 1.25, so run this with `make waterworld`. With `--spread` it trains on the
nearest current env instead.
"""

import argparse

from ray import tune
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune.registry import register_env

import ray_rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--spread", action="store_true", help="use continuous simple_spread")
parser.add_argument("--steps", type=int, default=200_000, help="env steps to train for")
arguments = parser.parse_args()


def env_creator(config):
    if arguments.spread:
        from mpe2 import simple_spread_v4

        return PettingZooEnv(simple_spread_v4.env(continuous_actions=True))
    from pettingzoo.sisl import waterworld_v4

    return PettingZooEnv(waterworld_v4.env())


env = env_creator({})
register_env("waterworld", env_creator)

tune.run(
    ray_rl.trainable("APEX_DDPG"),
    stop={"timesteps_total": arguments.steps},
    checkpoint_freq=10,
    config={
        "env": "waterworld",
        "num_gpus": 1,
        "num_workers": 2,
        "num_envs_per_worker": 8,
        "learning_starts": 1000,
        "buffer_size": int(1e5),
        "compress_observations": True,
        "rollout_fragment_length": 20,
        "train_batch_size": 512,
        "gamma": 0.99,
        "n_step": 3,
        "lr": 0.0001,
        "prioritized_replay_alpha": 0.5,
        "final_prioritized_replay_beta": 1.0,
        "target_network_update_freq": 50000,
        "timesteps_per_iteration": 25000,
        "multiagent": {
            "policies": {"shared_policy": (None, env.observation_space, env.action_space, {})},
            "policy_mapping_fn": lambda agent_id: "shared_policy",
        },
        "evaluation_interval": 1,
        "evaluation_num_episodes": 2,
        "evaluation_num_workers": 1,
        "evaluation_config": {"record_env": "videos", "render_env": False},
    },
)
