"""Reinforcement learning on Ray, in torch or TensorFlow, with videos of what was learned.

The names in `__all__` are the public interface. Each is imported on first use, so an actor loads only what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ray_rl.core.errors import ConfigError, RayRLError, SpecError

if TYPE_CHECKING:
    from ray_rl.algorithms.base import Algorithm, Extension
    from ray_rl.algorithms.parts import (
        Actor,
        Coefficient,
        ColumnValue,
        Critics,
        DenseNetwork,
        ObservationNetwork,
        StateValue,
        Variables,
    )
    from ray_rl.callbacks import Callbacks
    from ray_rl.comparison.entry import compare
    from ray_rl.config.algorithm import ApexSettings, AsynchronousSettings, OnPolicySettings, ReplaySettings
    from ray_rl.config.needs import Need, setting
    from ray_rl.config.offline import DatasetSettings, OfflineSettings
    from ray_rl.config.values import Schedule
    from ray_rl.core.columns import FromFragment, FromInfo, FromOutput
    from ray_rl.modules.cores.base import RecurrentCore
    from ray_rl.modules.layers.tokenizers import Tokenizer
    from ray_rl.modules.parts.rl_module import RLModule
    from ray_rl.modules.shapes import Spec
    from ray_rl.policy import Policy, load_policy
    from ray_rl.training.trainer import Trainer
    from ray_rl.tune import trainable

__all__ = [
    "Actor",
    "Algorithm",
    "ApexSettings",
    "AsynchronousSettings",
    "Callbacks",
    "Coefficient",
    "ColumnValue",
    "ConfigError",
    "Critics",
    "DatasetSettings",
    "DenseNetwork",
    "Extension",
    "FromFragment",
    "FromInfo",
    "FromOutput",
    "Need",
    "ObservationNetwork",
    "OfflineSettings",
    "OnPolicySettings",
    "Policy",
    "RLModule",
    "RayRLError",
    "RecurrentCore",
    "ReplaySettings",
    "Schedule",
    "Spec",
    "SpecError",
    "StateValue",
    "Tokenizer",
    "Trainer",
    "Variables",
    "compare",
    "load_policy",
    "setting",
    "trainable",
]

_HOMES = {
    "algorithms.base": ["Algorithm", "Extension"],
    "algorithms.parts": [
        "Actor",
        "Coefficient",
        "ColumnValue",
        "Critics",
        "DenseNetwork",
        "ObservationNetwork",
        "StateValue",
        "Variables",
    ],
    "callbacks": ["Callbacks"],
    "comparison.entry": ["compare"],
    "config.algorithm": ["ApexSettings", "AsynchronousSettings", "OnPolicySettings", "ReplaySettings"],
    "config.needs": ["Need", "setting"],
    "config.offline": ["DatasetSettings", "OfflineSettings"],
    "config.values": ["Schedule"],
    "core.columns": ["FromFragment", "FromInfo", "FromOutput"],
    "modules.cores.base": ["RecurrentCore"],
    "modules.layers.tokenizers": ["Tokenizer"],
    "modules.parts.rl_module": ["RLModule"],
    "modules.shapes": ["Spec"],
    "policy": ["Policy", "load_policy"],
    "training.trainer": ["Trainer"],
    "tune": ["trainable"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"ray_rl.{home}"), name)
    raise AttributeError(f"module 'ray_rl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
