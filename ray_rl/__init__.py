"""Reinforcement learning on Ray, in torch or TensorFlow, with videos of what was learned.

The names in `__all__` are the public interface. Each is imported on first use, so an actor loads only what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ray_rl.core.errors import ConfigError, RayRLError, SpecError

if TYPE_CHECKING:
    from ray_rl.algorithms.base import Algorithm
    from ray_rl.callbacks import Callbacks
    from ray_rl.config.algorithm import OnPolicySettings, ReplaySettings
    from ray_rl.modules.cores.base import RecurrentCore
    from ray_rl.modules.layers.tokenizers import Tokenizer
    from ray_rl.modules.parts.rl_module import RLModule
    from ray_rl.modules.shapes import Spec
    from ray_rl.policy import load_policy
    from ray_rl.training.trainer import Trainer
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
    "algorithms.base": "Algorithm",
    "callbacks": "Callbacks",
    "config.algorithm": "OnPolicySettings ReplaySettings",
    "modules.cores": "RecurrentCore",
    "modules.parts.rl_module": "RLModule",
    "modules.shapes": "Spec",
    "modules.layers.tokenizers": "Tokenizer",
    "policy": "load_policy",
    "training.trainer": "Trainer",
    "tune": "trainable",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"ray_rl.{home}"), name)
    raise AttributeError(f"module 'ray_rl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
