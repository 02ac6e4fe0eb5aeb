"""The options that settings pass on to the user's code: `env_config`, `core_config` and their kin."""

import inspect
from collections.abc import Iterator, Mapping
from copy import deepcopy
from multiprocessing.managers import BaseProxy
from typing import Any

import numpy as np

from ray_rl.config.values import TRUTHS


def parameters_of(target: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(target).parameters
    except (TypeError, ValueError):
        return {}


def options_for(target: Any, options: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy that `target` may change as it likes. `yes` and `no` are booleans for its keywords that default to one."""
    switches = {name for name, each in parameters_of(target).items() if isinstance(each.default, bool)}
    copy = _own_copy(dict(options))
    for key in switches & copy.keys():
        if isinstance(copy[key], str):
            copy[key] = TRUTHS.get(copy[key].lower(), copy[key])
    return copy


def _own_copy(value: Any) -> Any:
    """A deep copy. It shares what cannot be copied, such as a lock, and what is there to be shared."""
    try:
        return deepcopy(value, {id(each): each for each in _shared(value)})
    except Exception:
        if type(value) is dict:
            return {key: _own_copy(item) for key, item in value.items()}
        return type(value)(map(_own_copy, value)) if type(value) in (list, tuple) else value


def _shared(value: Any) -> Iterator[Any]:
    """The proxies, memory maps and read-only arrays in plain containers."""
    if isinstance(value, BaseProxy | np.memmap) or (isinstance(value, np.ndarray) and not value.flags.writeable):
        yield value
    elif type(value) is dict:
        yield from _shared(list(value.values()))
    elif type(value) in (list, tuple):
        for item in value:
            yield from _shared(item)
