"""Reinforcement learning on Ray, in torch or TensorFlow, with videos of what was learned.

The names in `__all__` are the public interface. Each is imported on first use, so an actor loads only what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ray_rl.errors import ConfigError, RayRLError, SpecError

if TYPE_CHECKING:
    from ray_rl.algorithms.base import Algorithm
    from ray_rl.callbacks import Callbacks
    from ray_rl.config.flows import OnPolicySettings, ReplaySettings
    from ray_rl.modules.recurrent import RecurrentCore
    from ray_rl.modules.rl_module import RLModule
    from ray_rl.modules.spec import Spec
    from ray_rl.modules.tokenizers import Tokenizer
    from ray_rl.policy import load_policy
    from ray_rl.trainer import Trainer
    from ray_rl.tune import trainable

__all__ = [
    "Algorithm",
    "Callbacks",
    "ConfigError",
    "OnPolicySettings",
    "RLModule",
    "RayRLError",
    "RecurrentCore",
    "ReplaySettings",
    "Spec",
    "SpecError",
    "Tokenizer",
    "Trainer",
    "load_policy",
    "trainable",
]

_HOMES = {
    "Algorithm": "algorithms.base",
    "Callbacks": "callbacks",
    "OnPolicySettings": "config.flows",
    "ReplaySettings": "config.flows",
    "RLModule": "modules.rl_module",
    "RecurrentCore": "modules.recurrent",
    "Spec": "modules.spec",
    "Tokenizer": "modules.tokenizers",
    "Trainer": "trainer",
    "load_policy": "policy",
    "trainable": "tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ray_rl' has no attribute {name!r}")
    return getattr(import_module(f"ray_rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
