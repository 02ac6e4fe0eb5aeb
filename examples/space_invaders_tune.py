"""An RLlib user's script, with one change: `ray_rl.trainable("PPO")` where it said "PPO". Needs the `envs` extra."""

import argparse
from pathlib import Path

import ale_py
from pettingzoo.atari import space_invaders_v2
from ray import tune
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune.registry import register_env

import ray_rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--render", action="store_true", help="also show a live window")
parser.add_argument("--max-cycles", type=int, default=100_000, help="shorten the episodes")
arguments = parser.parse_args()

game = {"auto_rom_install_path": str(Path(ale_py.__file__).parent / "roms"), "max_cycles": arguments.max_cycles}
register_env("space_invaders", lambda config: PettingZooEnv(space_invaders_v2.env(**game)))

tune.run(
    ray_rl.trainable("PPO"),
    stop={"episodes_total": 10},
    checkpoint_freq=10,
    config={
        "env": "space_invaders",
        "num_gpus": 1,
        "num_workers": 1,
        "num_envs_per_worker": 2,
        "record_env": "videos",
        "render_env": arguments.render,
    },
)
