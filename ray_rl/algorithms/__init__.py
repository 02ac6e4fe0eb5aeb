"""Algorithms. Each is one file: its settings, its targets and its loss."""

from typing import Any

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.ppo import PPO
from ray_rl.errors import ConfigError

ALGORITHMS: dict[str, type[Algorithm]] = {"PPO": PPO}


def algorithm_name(name: Any) -> str:
    if str(name).strip().upper() not in ALGORITHMS:
        raise ConfigError(f"unknown algorithm {name!r}. ray_rl has: {', '.join(ALGORITHMS)}.", "algorithm")
    return str(name).strip().upper()
