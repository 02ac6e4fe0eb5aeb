"""Calling the user's callbacks. What they return is checked, and the one that raises is named."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ray_rl.callbacks.base import Callbacks, EndedEpisode
from ray_rl.callbacks.setting import CallbackSpec, members, overridden_hooks
from ray_rl.config import code
from ray_rl.config.options import parameters_of
from ray_rl.core import tree
from ray_rl.core.attributes import copied, same
from ray_rl.core.errors import CallbackError, user_traceback


class CheckedCallbacks:
    """One process's instances. `own` are ray_rl's kind, and `hooks` has RLlib's kind by the hook's name."""

    def __init__(self, spec: CallbackSpec) -> None:
        self.own: list[Callbacks] = []
        self.instances: list[Any] = []  # of both kinds
        self.hooks: dict[str, list[_Hook]] = defaultdict(list)
        for make in spec.factories:
            with _naming_errors(f"{code.label(make)}.__init__"):
                instances = members(make())
            self.instances += instances
            for instance in instances:
                if isinstance(instance, Callbacks):
                    self.own.append(instance)
                    continue
                for name in overridden_hooks(type(instance)):
                    self.hooks[name].append(_Hook(f"{type(instance).__name__}.{name}", getattr(instance, name)))
        for name, function in spec.functions:
            self.hooks[name].append(_Hook(f"{code.label(function)} ({name})", function))
        self.hooks = dict(self.hooks)

    def call(self, name: str, **arguments: Any) -> None:
        for hook in self.hooks.get(name, ()):
            hook(**arguments)

    def episode_metrics(self, episode: EndedEpisode) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for callbacks in self.own:
            label = f"{type(callbacks).__name__}.on_episode_end"
            with _naming_errors(label):
                returned = callbacks.on_episode_end(episode)
            metrics |= finite_numbers(returned, f"{label} should return")
        return metrics

    def amend_result(self, result: Any, shown: Mapping[str, Any], **arguments: Any) -> None:
        """Callbacks see `shown` in the result too, but that stays out of it."""
        for callbacks in self.own:
            label = f"{type(callbacks).__name__}.on_train_result"
            _amend(result, shown, label, partial(_call_own, label, callbacks))
        self.amend("on_train_result", "result", result, shown, **arguments)

    def amend(self, name: str, keyword: str, result: Any, shown: Mapping[str, Any], /, **arguments: Any) -> None:
        """Call a hook that gets a result as this keyword, and may add to it."""
        for hook in self.hooks.get(name, ()):
            _amend(result, shown, hook.label, lambda copy, hook=hook: hook(**arguments, **{keyword: copy}))  # type: ignore[misc]


class _Hook:
    """A method or function of RLlib's kind. It is given those keywords that it takes."""

    def __init__(self, label: str, function: Callable[..., Any]) -> None:
        self.label, self._function, parameters = label, function, parameters_of(function)
        self._taken = None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else set(parameters)

    def __call__(self, **arguments: Any) -> None:
        if self._taken is not None:
            arguments = {name: value for name, value in arguments.items() if name in self._taken}
        try:
            self._function(**arguments)
        except Exception as error:
            raise _raised(self.label, error) from error


def finite_numbers(given: Mapping[str, Any] | None, demand: str) -> dict[str, float]:
    """An episode's custom metrics. A number that is not finite counts as not given."""
    try:
        metrics = {str(name): float(np.asarray(value).item()) for name, value in dict(given or {}).items()}
    except (TypeError, ValueError):
        raise CallbackError(f"{demand} a dict of numbers, not {given!r:.80}.") from None
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _call_own(label: str, callbacks: Any, result: dict[str, Any]) -> None:
    with _naming_errors(label):
        returned = callbacks.on_train_result(result)
    if returned is not None and returned is not result:
        raise CallbackError(f"{label} should add to the result that it is given, and return None.")


def _amend(result: Any, shown: Mapping[str, Any], label: str, callback: Callable[[Any], None]) -> None:
    """The callback gets a copy, so that `result` gains only additions, and stays ready for JSON."""
    amended = tree.merge(copied(shown), tree.apply(lambda leaf: leaf, result))
    callback(amended)
    after = tree.flatten(amended)
    for key, value in tree.flatten(result).items():
        if key != "done" and (key not in after or after[key] is not value):
            raise CallbackError(f"{label} changed {key!r}. It may only add keys.")
    result.update(_plain(_without(amended, shown, result), label, "result"))


def _without(amended: dict[str, Any], shown: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """What is the result's `own`, or is not as it was `shown`."""
    kept = {}
    for key, value in amended.items():
        if key in shown and isinstance(value, dict) and isinstance(shown[key], dict):
            if (rest := _without(value, shown[key], own.get(key, {}))) or key in own:
                kept[key] = rest
        elif key in own or key not in shown or not same(shown[key], value):
            kept[key] = value
    return kept


def _plain(value: Any, label: str, path: str) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item, label, f"{path}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, label, path) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, bool | int | float | str | None):
        raise CallbackError(f"{label} set {path} to a {type(value).__name__}, which is not JSON.")
    return value


def _raised(label: str, error: Exception) -> CallbackError:
    return CallbackError(f"{label} raised\n{user_traceback(error)}")


@contextmanager
def _naming_errors(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _raised(label, error) from error
