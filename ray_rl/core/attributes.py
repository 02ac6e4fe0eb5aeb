"""The plain data in a user's object, such as an env or a callback, for finding out what has been changed in it."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

AttributePath = tuple[str, ...]  # the names of attributes, or keys of dicts, that lead to a value
Attributes = dict[AttributePath, Any]

_MOST_ENTRIES = 10_000  # in one plain value
_MOST_ATTRIBUTES = 1000  # of one object
_DEPTH = 3  # of the objects within an object
_SCALARS = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Opaque:
    """Stands for a value that is no plain data. It differs once the value has been replaced or resized."""

    kind: str
    identity: int = 0
    size: int = 0


def attributes_of(holder: Any, name: str) -> Attributes:
    """Copies of the values in `holder` and in the objects that it holds, by paths that start with `name`."""
    found: Attributes = {}
    level = [((name,), holder)]
    seen = {id(holder)}
    for depth in range(1, _DEPTH + 1):
        below: list[Any] = []
        for parent, each in level:
            for key, value in list(_members(each).items()):
                path = (*parent, key)
                if not isinstance(key, str) or key.startswith("__") or len(found) >= _MOST_ATTRIBUTES:
                    continue
                if is_plain(plain := list(value) if isinstance(value, deque) else value):
                    found[path] = copied(plain)
                elif depth < _DEPTH and _members(value) and id(value) not in seen:
                    seen.add(id(value))
                    found[path] = Opaque(type(value).__name__)
                    below.append((path, value))
                else:
                    size = len(value) if isinstance(value, list | dict | set) else 0
                    found[path] = Opaque(type(value).__name__, id(value), size)
        level = below
    return found


def changes(before: Attributes, after: Attributes) -> Attributes:
    return {path: value for path, value in after.items() if path not in before or not same(before[path], value)}


def assign(holder: Any, path: AttributePath, value: Any) -> None:
    """Put a value where `attributes_of` found one. Raises `KeyError` if `holder` lacks the way there."""
    for key in path[1:-1]:
        holder = _members(holder)[key]
    if not _is_holder(holder) or path[-1].startswith("__"):
        raise KeyError(path[-1])
    members = _members(holder)
    name = path[-1]
    old = members.get(name)
    members[name] = deque(copied(value), old.maxlen) if isinstance(old, deque) else copied(value)


def is_plain(value: Any) -> bool:
    """Whether it is a number, text or a small array, or a small list, tuple, set or dict of those."""
    waiting = [value]
    entries = 0
    while waiting:
        item = waiting.pop()
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
            entries += item.size
        elif type(item) in (list, tuple, set, dict):
            entries += len(item)
            if entries <= _MOST_ENTRIES:
                waiting += [*item, *item.values()] if isinstance(item, dict) else item
        elif type(item) not in _SCALARS:
            return False
        if entries > _MOST_ENTRIES:
            return False
    return True


def copied(value: Any) -> Any:
    """A copy of the dicts, lists and arrays in `value`. Other objects, which may not bear copying, are shared."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def same(one: Any, other: Any) -> bool:
    """For plain values. NaN is the same as NaN."""
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return type(one) is type(other) and np.array_equal(one, other, equal_nan=True)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(item, other[key]) for key, item in one.items())
    if isinstance(one, list | tuple) or isinstance(other, list | tuple):
        return type(one) is type(other) and len(one) == len(other) and all(map(same, one, other))
    return bool(one == other or (one != one and other != other))


def _is_holder(value: Any) -> bool:
    """Modules, classes and functions have attributes too, but those are the program's and not an object's state."""
    is_code = isinstance(value, type) or type(value).__module__ == "builtins"
    return isinstance(value, dict) or (not is_code and isinstance(getattr(value, "__dict__", None), Mapping))


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    return vars(value) if _is_holder(value) else {}
