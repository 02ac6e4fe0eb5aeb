"""The plain data in a user's object, such as an env or a callback, for finding out what has been changed in it."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

AttributePath = tuple[str, ...]  # the names of attributes, or keys of dicts, that lead to a value
Attributes = dict[AttributePath, Any]
Place = tuple[Hashable, ...]  # a path, and then the keys or indices within its value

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
                plain = list(value) if isinstance(value, deque) else value
                members = _members(value)
                if is_plain(plain):
                    found[path] = copied(plain)
                elif depth < _DEPTH and 0 < len(members) <= _MOST_ATTRIBUTES and id(value) not in seen:
                    seen.add(id(value))
                    unnamed = [name for name in members if not isinstance(name, str)]  # which no path can lead to
                    found[path] = Opaque(type(value).__name__, size=len(unnamed))
                    below.append((path, value))
                else:
                    size = len(value) if isinstance(value, list | dict | set | deque) else 0
                    found[path] = Opaque(type(value).__name__, id(value), size)
        level = below
    return found


def changes(before: Attributes, after: Attributes) -> Attributes:
    return {path: value for path, value in after.items() if path not in before or not same(before[path], value)}


def changed_places(before: Attributes, after: Attributes) -> set[Place] | None:
    """Where exactly the two differ, down to the entries of dicts, lists, sets and arrays. None if that is not known."""
    places: set[Place] = set()
    for path, new in changes(before, after).items():
        old = before.get(path)
        if isinstance(old, Opaque) and isinstance(new, Opaque) and old.identity == new.identity:
            return None  # entries came or went
        places.update(_differences(path, old, new))
    return places


def _differences(place: Place, old: Any, new: Any) -> Iterator[Place]:
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.shape == new.shape:
        for index in np.argwhere(old != new).tolist():
            yield *place, *index
    elif isinstance(old, set) and isinstance(new, set):
        for member in old ^ new:
            yield *place, member
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        yield from _differences(place, dict(enumerate(old)), dict(enumerate(new)))
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() ^ new.keys():
            yield *place, key
        for key in old.keys() & new.keys():
            yield from _differences((*place, key), old[key], new[key])
    elif not same(old, new):
        yield place


def assign(holder: Any, path: AttributePath, value: Any) -> None:
    """Put a value where `attributes_of` found one. Raises `KeyError` if `holder` lacks the way there."""
    for key in path[1:-1]:
        holder = _members(holder)[key]
    if not _is_holder(holder) or path[-1].startswith("__"):
        raise KeyError(path[-1])
    members = _members(holder)
    name = path[-1]
    members[name] = _of_the_kind(members.get(name), value)


def _of_the_kind(old: Any, value: Any) -> Any:
    """A copy of a plain value, in the containers that `old` has, such as a deque, a Counter or a defaultdict."""
    if isinstance(old, deque):
        return deque(copied(value), old.maxlen)
    if not (isinstance(old, dict) and isinstance(value, dict)):
        return copied(value)
    new = copy(old)
    new.clear()
    for key, item in value.items():
        example = old.get(key)
        if example is None and isinstance(old, defaultdict) and old.default_factory:
            example = old.default_factory()
        new[key] = _of_the_kind(example, item)
    return new


def is_plain(value: Any) -> bool:
    """Whether it is a number, text or a small array, or a small list, tuple, set or dict of those.

    A subclass of dict counts, unless it has attributes too.
    """
    waiting = [value]
    entries = 0
    while waiting:
        item = waiting.pop()
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biuf":
            entries += item.size
        elif type(item) in (list, tuple, set) or (isinstance(item, dict) and not getattr(item, "__dict__", None)):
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
