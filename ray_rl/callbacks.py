"""The user's own code, called at each episode's end and with each result."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_rl.config import code
from ray_rl.core import Result, tree
from ray_rl.core.errors import CallbackError, ConfigError, user_traceback


@dataclass(frozen=True)
class EndedEpisode:
    total_return: float
    length: int
    policy_returns: dict[str, list[float]]  # of each agent that used the policy
    info: Any  # the env's last info dict; with several agents, each one's last, by agent
    env: Any
    evaluation: bool
    worker_index: int
    vector_index: int


class Callbacks:
    """Each runner makes an instance of its own, and so does the driver."""

    def on_episode_end(self, episode: EndedEpisode) -> Mapping[str, float] | None:
        """Called in the runner, before the env is reset. The numbers that it returns become `custom_metrics`."""
        return None

    def on_train_result(self, result: dict[str, Any]) -> None:
        """Called in the driver, before `stop` is checked and the result is written. It may add keys, and `done`."""


def find_callbacks(setting: Any) -> type[Callbacks] | None:
    cls = code.resolve(setting, "callbacks")
    if cls is None:
        return None
    if not (isinstance(cls, type) and issubclass(cls, Callbacks)):
        raise ConfigError(f"callbacks should be a subclass of ray_rl.Callbacks, not {cls!r}.", "callbacks")
    if stray := [name for name in dir(cls) if name.startswith("on_") and not hasattr(Callbacks, name)]:
        known = "on_episode_end and on_train_result"
        raise ConfigError(f"{cls.__name__}.{stray[0]} would never be called. There are {known}.", "callbacks")
    return cls


class CheckedCallbacks:
    """An instance of the user's `Callbacks`. It checks what the methods return, and names the one that raises."""

    def __init__(self, cls: type[Callbacks]) -> None:
        self._name = cls.__name__
        with self._naming_errors("__init__"):
            self._callbacks = cls()

    def episode_metrics(self, episode: EndedEpisode) -> dict[str, float]:
        """The episode's custom metrics. A number that is not finite counts as not given."""
        with self._naming_errors("on_episode_end"):
            returned = self._callbacks.on_episode_end(episode)
        try:
            metrics = {str(name): float(np.asarray(value).item()) for name, value in dict(returned or {}).items()}
        except (TypeError, ValueError):
            problem = f"{self._name}.on_episode_end should return a dict of numbers, not {returned!r:.80}."
            raise CallbackError(problem) from None
        return {name: value for name, value in metrics.items() if math.isfinite(value)}

    def amended(self, result: Result) -> Result:
        """A copy with the callback's additions, still ready for JSON."""
        amended = tree.apply(lambda leaf: leaf, result)
        with self._naming_errors("on_train_result"):
            returned = self._callbacks.on_train_result(amended)  # type: ignore[func-returns-value]
        if returned is not None and returned is not amended:
            raise CallbackError(
                f"{self._name}.on_train_result should add to the result that it is given, and return None."
            )
        after = tree.flatten(amended)
        for key, value in tree.flatten(result).items():
            if key not in after or after[key] is not value:
                raise CallbackError(f"{self._name}.on_train_result changed {key!r}. It may only add keys.")
        return self._plain(amended, "result")

    def _plain(self, value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {str(key): self._plain(item, f"{path}[{key!r}]") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(item, path) for item in value]
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, bool | int | float | str | None):
            raise CallbackError(
                f"{self._name}.on_train_result set {path} to a {type(value).__name__}, which is not JSON."
            )
        return value

    @contextmanager
    def _naming_errors(self, method: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise CallbackError(f"{self._name}.{method} raised\n{user_traceback(error)}") from error
