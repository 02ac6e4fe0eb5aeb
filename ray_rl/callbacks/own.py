"""Calling callbacks of ray_rl's own kind."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from ray_rl.callbacks.base import Callbacks, EndedEpisode
from ray_rl.callbacks.guards import amend, finite_numbers, naming_errors
from ray_rl.core.errors import CallbackError, ConfigError


def refuse_unknown_methods(cls: type[Callbacks]) -> None:
    for name in dir(cls):
        if name.startswith("on_") and not hasattr(Callbacks, name):
            known = "on_episode_end and on_train_result"
            raise ConfigError(f"{cls.__name__}.{name} would never be called. There are {known}.", "callbacks")


def episode_metrics(instances: Iterable[Callbacks], episode: EndedEpisode) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for callbacks in instances:
        label = f"{type(callbacks).__name__}.on_episode_end"
        with naming_errors(label):
            returned = callbacks.on_episode_end(episode)
        metrics |= finite_numbers(returned, f"{label} should return")
    return metrics


def amend_result(instances: Iterable[Callbacks], result: Any, shown: Mapping[str, Any]) -> None:
    """Callbacks see `shown` in the result too, but that stays out of it."""
    for callbacks in instances:
        label = f"{type(callbacks).__name__}.on_train_result"
        amend(result, shown, label, partial(_on_train_result, label, callbacks))


def _on_train_result(label: str, callbacks: Any, result: dict[str, Any]) -> None:
    with naming_errors(label):
        returned = callbacks.on_train_result(result)
    if returned is not None and returned is not result:
        raise CallbackError(f"{label} should add to the result that it is given, and return None.")
