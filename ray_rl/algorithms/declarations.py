"""Checking that what an algorithm declares fits its settings and its network, so that none of them goes unused."""

from collections.abc import Collection
from typing import Any

from ray_rl.algorithms.base import ALL_WEIGHTS, Algorithm
from ray_rl.config.algorithm import COMMON, ApexSettings, AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.config.offline import OfflineSettings
from ray_rl.config.settings import Settings
from ray_rl.config.values import Section
from ray_rl.core.errors import ConfigError
from ray_rl.core.weights import LOSS_WEIGHTS
from ray_rl.modules.heads import Heads

_SETTINGS_FOR: dict[str, dict[Any, type[Section]]] = {  # each declaration's values, and the settings that they read
    "batch_kind": {"on_policy": OnPolicySettings, "replay": ReplaySettings, "offline": OfflineSettings},
    "loop": {"synchronous": Settings, "asynchronous": AsynchronousSettings},
    "distributed_replay": {False: Settings, True: ApexSettings},
}
_OF_DISTRIBUTED_REPLAY = sorted(
    {*ApexSettings.model_fields} - {*AsynchronousSettings.model_fields, *ReplaySettings.model_fields}
)


def check_class(cls: type[Algorithm], built_in: Collection[type[Algorithm]]) -> None:
    if not hasattr(getattr(cls, "settings_type", None), "default_batch_kind"):
        raise ConfigError(f"{cls.__name__}.settings_type should be, or extend, OnPolicySettings or ReplaySettings.")
    _check_kind_of_batch(cls, [parent for parent in cls.__mro__ if parent in built_in])
    fields = cls.settings_type.model_fields.keys()
    for declaration, values in _SETTINGS_FOR.items():
        value, label = getattr(cls, declaration), f"{cls.__name__}.{declaration}"
        allowed = [False] if declaration == "distributed_replay" and cls.batch_kind != "replay" else list(values)
        if value not in allowed:
            raise ConfigError(f"{label} should be {' or '.join(map(repr, allowed))}, not {value!r}.")
        if not values[value].model_fields.keys() <= fields:
            raise ConfigError(f"{label} is {value!r}, so its settings must extend {values[value].__name__}.")
    if cls.loop == "asynchronous" and cls.batch_kind == "offline":
        raise ConfigError(f"{cls.__name__}.loop should be 'synchronous': a dataset is read by the driver.")
    if cls.distributed_replay and cls.loop != "asynchronous":
        raise ConfigError(f"{cls.__name__}.distributed_replay needs the loop 'asynchronous'.")
    if stray := {*cls.scheduled, *cls.learning_rates.values()} - fields:
        raise ConfigError(f"{cls.__name__} schedules {min(stray)!r}, which is not among its settings.")
    if stray := {*cls.initial_settings} - fields:
        raise ConfigError(f"{cls.__name__}.initial_settings has {min(stray)!r}, which is not among its settings.")
    if cls.exploration not in (None, *cls.scheduled):
        raise ConfigError(f"{cls.__name__}.exploration is {cls.exploration!r}, which is not among its scheduled.")


def _check_kind_of_batch(cls: type[Algorithm], parents: list[type[Algorithm]]) -> None:
    """The settings are for one kind of batch, and have all that the methods of the built-in `parents` read."""
    name, schema = cls.__name__, cls.settings_type
    kinds = [kind.__name__ for kind in _SETTINGS_FOR["batch_kind"].values() if issubclass(schema, kind)]
    if len(kinds) > 1:
        raise ConfigError(
            f"{name}.settings_type extends both {kinds[0]} and {kinds[1]}, but an algorithm has one source of batches: "
            "fresh steps, a replay that envs fill, or a dataset. Extend only one of them.",
            "algorithm",
        )
    for parent in parents:
        own = parent.settings_type.model_fields.keys() - COMMON - OfflineSettings.model_fields.keys()
        if lacking := own - schema.model_fields.keys():
            raise ConfigError(
                f"{name} extends {parent.__name__}, which reads {min(lacking)!r}, so its settings must extend "
                f"{parent.settings_type.__name__}.",
                "algorithm",
            )


def check_instance(algorithm: Algorithm, heads: Heads) -> None:
    """The checks that need a policy's settings and its network's heads."""
    cls, name = type(algorithm), type(algorithm).__name__
    if cls.batch_kind != "replay" and cls.columns is Algorithm.columns:
        raise ConfigError(f"{name} does not learn from replay, so it needs a columns method.", "algorithm")
    if isinstance(algorithm.settings, AsynchronousSettings) and cls.loop != "asynchronous":
        for setting in algorithm.settings.given(*AsynchronousSettings.model_fields):
            raise ConfigError(f"{setting} would have no effect: {name}.loop is {cls.loop!r}.", setting)
    if isinstance(algorithm.settings, ApexSettings) and not cls.distributed_replay:
        for setting in algorithm.settings.given(*_OF_DISTRIBUTED_REPLAY):
            raise ConfigError(f"{setting} would have no effect: {name}.distributed_replay is False.", setting)

    parts = {"actor", "critic"} if heads.critics else set()
    if algorithm.init_weights():
        parts.add(LOSS_WEIGHTS)
    groups = set(cls.learning_rates)
    if heads.critics and groups not in ({ALL_WEIGHTS}, parts):
        raise ConfigError(
            f"{name}.learning_rates has the groups {sorted(groups)}, but its weights are in {sorted(parts)}.",
            "algorithm",
        )
