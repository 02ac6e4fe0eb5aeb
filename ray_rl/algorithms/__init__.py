"""Algorithms. Each is one file, with its settings, its needs and its loss, and one entry in `ALGORITHMS`.

`base` and `parts` say what an algorithm declares, `assembly` joins that with its extensions', and `declarations` checks
it. `update`, `networks` and `drawn` are what a loss and the hooks are given. `losses` and `returns` have shared maths.
"""

from typing import Any

from ray_rl.algorithms.a2c import A2C
from ray_rl.algorithms.apex import APEX_DDPG, APEX_DQN
from ray_rl.algorithms.appo import APPO
from ray_rl.algorithms.assembly import Assembly
from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.bc import BC
from ray_rl.algorithms.crossq import CrossQ
from ray_rl.algorithms.ddpg import DDPG, TD3
from ray_rl.algorithms.declarations import check_assembly, check_class
from ray_rl.algorithms.dqn import DQN, R2D2
from ray_rl.algorithms.impala import IMPALA
from ray_rl.algorithms.iql import IQL
from ray_rl.algorithms.marwil import MARWIL
from ray_rl.algorithms.ppo import PPO
from ray_rl.algorithms.pqn import PQN
from ray_rl.algorithms.sac import SAC
from ray_rl.config import code
from ray_rl.core.errors import ConfigError

ALGORITHMS: dict[str, type[Algorithm]] = {
    cls.__name__: cls
    for cls in (PPO, APPO, A2C, IMPALA, PQN, DQN, R2D2, DDPG, TD3, SAC, CrossQ, APEX_DQN, APEX_DDPG, BC, MARWIL, IQL)
}
_OTHER_NAMES = {"APEX": "APEX_DQN"}
_ADVICE = {
    "A3C": "IMPALA is its successor, and A2C its synchronous form.",
    "CQL": "IQL learns Q-values from recorded episodes too.",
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
    check_class(cls, ALGORITHMS.values())
    return cls


def assemble(settings: Any, action_space: Any) -> Assembly:
    """The algorithm of a policy that has these settings and actions, with its extensions, checked."""
    assembly = Assembly(find_algorithm(settings.algorithm)(settings), action_space)
    check_assembly(assembly, action_space)
    return assembly


def algorithm_setting(name: Any) -> Any:
    """The `algorithm` setting as it is stored: one of ray_rl's by its proper name, and a user's as it was given."""
    cls = find_algorithm(name)
    return cls.__name__ if cls in ALGORITHMS.values() else name
