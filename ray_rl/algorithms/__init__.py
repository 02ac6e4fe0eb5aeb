"""Algorithms. Each is one file, with its settings, its needs and its loss, and one entry in `ALGORITHMS`.

`base` says what an algorithm declares, `update` what its loss is given, and `returns` has advantages and targets.
"""

from typing import Any

from ray_rl.algorithms.a2c import A2C
from ray_rl.algorithms.apex import APEX_DDPG, APEX_DQN
from ray_rl.algorithms.appo import APPO
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.bc import BC
from ray_rl.algorithms.crossq import CrossQ
from ray_rl.algorithms.ddpg import DDPG, TD3
from ray_rl.algorithms.dqn import DQN, R2D2
from ray_rl.algorithms.impala import IMPALA
from ray_rl.algorithms.marwil import MARWIL
from ray_rl.algorithms.ppo import PPO
from ray_rl.algorithms.sac import SAC
from ray_rl.config import code
from ray_rl.config.offline import OfflineSettings
from ray_rl.config.settings import Settings
from ray_rl.config.training import ApexSettings, AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.config.values import Section
from ray_rl.core.errors import ConfigError

ALGORITHMS: dict[str, type[Algorithm]] = {
    cls.__name__: cls
    for cls in (PPO, APPO, A2C, IMPALA, DQN, R2D2, DDPG, TD3, SAC, CrossQ, APEX_DQN, APEX_DDPG, BC, MARWIL)
}
_SETTINGS_FOR: dict[str, dict[Any, type[Section]]] = {  # each declaration's values, and the settings that they read
    "batch_kind": {"on_policy": OnPolicySettings, "replay": ReplaySettings, "offline": OfflineSettings},
    "loop": {"synchronous": Settings, "asynchronous": AsynchronousSettings},
    "distributed_replay": {False: Settings, True: ApexSettings},
}
_OTHER_NAMES = {"APEX": "APEX_DQN"}
_ADVICE = {
    "A3C": "IMPALA is its successor, and A2C its synchronous form.",
    "CQL": "MARWIL learns from recorded episodes.",
    "DDPPO": "PPO has the same loss.",
    "PG": "A2C is the policy gradient with a baseline.",
    "SIMPLEQ": "SimpleQ is DQN without double_q, dueling and prioritized_replay.",
}


def find_algorithm(name: Any) -> type[Algorithm]:
    """The class that the `algorithm` setting names: one of ray_rl's, or a user's."""
    if isinstance(name, str) and ":" not in name:
        key = name.strip().upper().replace("-", "_")
        key = _OTHER_NAMES.get(key, key)
        cls = next((cls for known, cls in ALGORITHMS.items() if known.upper() == key), None)
        if cls is None:
            known = f"ray_rl has: {', '.join(ALGORITHMS)}. {_ADVICE.get(key, '')}".rstrip()
            raise ConfigError(f"unknown algorithm {name!r}. {known}", "algorithm")
    else:
        cls = code.resolve(name, "algorithm")
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise ConfigError(f"algorithm should be a name or a subclass of ray_rl.Algorithm, not {cls!r}.", "algorithm")
    if not hasattr(getattr(cls, "settings_type", None), "default_batch_kind"):
        raise ConfigError(f"{cls.__name__}.settings_type should be, or extend, OnPolicySettings or ReplaySettings.")
    for declaration, values in _SETTINGS_FOR.items():
        value, label = getattr(cls, declaration), f"{cls.__name__}.{declaration}"
        allowed = [False] if declaration == "distributed_replay" and cls.batch_kind != "replay" else list(values)
        if value not in allowed:
            raise ConfigError(f"{label} should be {' or '.join(map(repr, allowed))}, not {value!r}.")
        if not values[value].model_fields.keys() <= cls.settings_type.model_fields.keys():
            raise ConfigError(f"{label} is {value!r}, so its settings must extend {values[value].__name__}.")
    if stray := {*cls.scheduled, *cls.learning_rates.values()} - cls.settings_type.model_fields.keys():
        raise ConfigError(f"{cls.__name__} schedules {min(stray)!r}, which is not among its settings.")
    if cls.exploration not in (None, *cls.scheduled):
        raise ConfigError(f"{cls.__name__}.exploration is {cls.exploration!r}, which is not among its scheduled.")
    return cls


def algorithm_setting(name: Any) -> Any:
    """The `algorithm` setting as it is stored: one of ray_rl's by its proper name, and a user's as it was given."""
    cls = find_algorithm(name)
    return cls.__name__ if cls in ALGORITHMS.values() else name
