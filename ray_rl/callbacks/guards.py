"""Guards around a callback of any kind. What it returns is checked, and the one that raises is named."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ray_rl.core import tree
from ray_rl.core.attributes import copied, same
from ray_rl.core.errors import CallbackError, user_traceback


def callback_error(label: str, error: Exception) -> CallbackError:
    return CallbackError(f"{label} raised\n{user_traceback(error)}")


@contextmanager
def naming_errors(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise callback_error(label, error) from error


def finite_numbers(given: Mapping[str, Any] | None, demand: str) -> dict[str, float]:
    """An episode's custom metrics. A number that is not finite counts as not given."""
    try:
        metrics = {str(name): float(np.asarray(value).item()) for name, value in dict(given or {}).items()}
    except (TypeError, ValueError):
        raise CallbackError(f"{demand} a dict of numbers, not {given!r:.80}.") from None
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def amend(result: Any, shown: Mapping[str, Any], label: str, callback: Callable[[Any], None]) -> None:
    """The callback gets a copy, with `shown` in it too. So `result` gains only additions, and stays ready for JSON."""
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
            rest = _without(value, shown[key], own.get(key, {}))
            if rest or key in own:
                kept[key] = rest
        elif key in own or key not in shown or not same(shown[key], value):
            kept[key] = value
    return kept


def _plain(value: Any, label: str, path: str) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item, label, f"{path}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, label, path) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, bool | int | float | str | None):
        raise CallbackError(f"{label} set {path} to a {type(value).__name__}, which is not JSON.")
    return value
