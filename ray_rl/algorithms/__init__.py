"""Algorithms. Each is one file: its settings, its heads and its loss."""

from typing import Any

from ray_rl.algorithms.apex import APEX_DDPG, APEX_DQN
from ray_rl.algorithms.appo import APPO
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.ddpg import DDPG, TD3
from ray_rl.algorithms.dqn import DQN
from ray_rl.algorithms.ppo import PPO
from ray_rl.algorithms.sac import SAC
from ray_rl.config import code
from ray_rl.config.training import OnPolicySettings, ReplaySettings
from ray_rl.core.errors import ConfigError

ALGORITHMS: dict[str, type[Algorithm]] = {
    cls.__name__: cls for cls in (PPO, APPO, DQN, DDPG, TD3, SAC, APEX_DQN, APEX_DDPG)
}
_ADVICE = {
    "R2D2": " R2D2 is DQN with model.use_lstm.",
    "APEX": " APEX is APEX_DQN.",
    "IMPALA": " APPO has its V-trace.",
}


def find_algorithm(name: Any) -> type[Algorithm]:
    """One of ray_rl's by its name, or a user's class."""
    if isinstance(name, str) and ":" not in name:
        key = name.strip().upper().replace("-", "_")
        if key not in ALGORITHMS:
            known = f"ray_rl has: {', '.join(ALGORITHMS)}.{_ADVICE.get(key, '')}"
            raise ConfigError(f"unknown algorithm {name!r}. {known}", "algorithm")
        return ALGORITHMS[key]
    cls = code.resolve(name, "algorithm")
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise ConfigError(f"algorithm should be a name or a subclass of ray_rl.Algorithm, not {cls!r}.", "algorithm")
    if not issubclass(getattr(cls, "settings_type", object), OnPolicySettings | ReplaySettings):
        raise ConfigError(f"{cls.__name__}.settings_type should be, or extend, OnPolicySettings or ReplaySettings.")
    return cls


def algorithm_setting(name: Any) -> Any:
    """The value that is stored: one of ray_rl's by its proper name, and a user's as it was given."""
    cls = find_algorithm(name)
    return cls.__name__ if cls in ALGORITHMS.values() else name
