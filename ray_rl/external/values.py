"""Members of Gymnasium spaces as JSON values, in both directions."""

import base64
import math
import reprlib
from array import array
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config.column_names import by_position, columns_of
from ray_rl.config.spaces import Words, is_repeated, is_text, subspaces

_LONGEST_TEXT = 1000  # if its space does not say
_LARGEST_FLOAT = float(np.finfo(np.float32).max)  # models compute in float32


class Misfit(ValueError):
    """A value that is no member of its space. The message says where, and why."""


def brief(value: Any) -> str:
    """A caller's value for a message, cut short however long or deep it is."""
    return "null" if value is None else reprlib.repr(value)[:100]


def entries(space: Any) -> int:
    """The most numbers and characters that a member has."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(entries, subspaces(space).values()))
    if is_repeated(space):
        return space.max_len * entries(space.child_space)
    if is_text(space):
        return getattr(space, "max_length", _LONGEST_TEXT)
    return math.prod(space.shape)


def to_json(member: Any) -> Any:
    if isinstance(member, dict):
        return {str(key): to_json(part) for key, part in member.items()}
    if isinstance(member, tuple):
        return [to_json(part) for part in member]
    if isinstance(member, np.ndarray | np.generic):
        return member.tolist()
    return member


def from_json(space: Any, value: Any, name: str) -> Any:
    """The member of the space that `value` stands for. `name` is what a `Misfit` calls it."""
    try:
        value = by_position(space, value)
    except ValueError as problem:
        raise Misfit(f"{name} {problem}") from None
    if isinstance(space, spaces.Dict):
        return _dict(space, value, name)
    if isinstance(space, spaces.Tuple):
        if not (isinstance(value, list) and len(value) == len(space)):
            raise Misfit(f"{name} should be a list of {len(space)} items, not {brief(value)}")
        labels = columns_of(space) or range(len(space))
        parts = zip(space, value, labels, strict=True)
        return tuple(from_json(part, item, f"{name}[{label!r}]") for part, item, label in parts)
    if is_repeated(space):
        if not (isinstance(value, list) and len(value) <= space.max_len):
            raise Misfit(f"{name} should be a list of up to {space.max_len} items, not {brief(value)}")
        return [from_json(space.child_space, item, f"{name}[{place}]") for place, item in enumerate(value)]
    if is_text(space):
        if not (isinstance(value, str) and len(value) <= entries(space)):
            raise Misfit(f"{name} should be text of up to {entries(space)} characters, not {brief(value)}")
        check_unicode(value, name)
        return value
    if isinstance(space, Words) and isinstance(value, str):
        try:
            return space.number(value)
        except ValueError as error:
            raise Misfit(f"{name} {error}") from None
    return _array(space, value, name)


def check_unicode(text: str, name: str) -> None:
    """JSON can write half of a surrogate pair, which no file can hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Misfit(f"{name} is not valid Unicode: {brief(text)}") from None


def _dict(space: spaces.Dict, value: Any, name: str) -> dict[Any, Any]:
    keys = {str(key): key for key in space}  # JSON's keys are text
    if not isinstance(value, dict):
        raise Misfit(f"{name} should be an object with the keys {', '.join(keys)}, not {brief(value)}")
    if unknown := value.keys() - keys.keys():
        raise Misfit(f"{name} has the key {brief(min(unknown))}, but its space has only {', '.join(keys)}")
    if missing := keys.keys() - value.keys():
        raise Misfit(f"{name}[{min(missing)!r}] is missing")
    return {key: from_json(space[key], value[text], f"{name}[{text!r}]") for text, key in keys.items()}


def _array(space: Any, value: Any, name: str) -> Any:
    """Floats may pass their bounds, as those of an env in the run may."""
    if space.dtype.kind == "f":
        found = numbers(value, space.shape, name)
        if space.dtype == np.float16:
            _require(np.abs(found) <= np.finfo(np.float16).max, found, name, "which is too large for float16")
        return found.astype(space.dtype)
    if isinstance(value, str) and space.dtype == np.uint8:
        found = _bytes(value, space.shape, name)
    else:
        found = numbers(value, space.shape, name)
        _require(found == np.rint(found), found, name, "which is not a whole number")
    low, high = _bounds(space)
    _require((found >= low) & (found <= high), found, name, "which is outside its space, {}", space)
    if isinstance(space, spaces.Discrete):
        return int(found)
    return found.astype(space.dtype, copy=False)


def _bytes(text: str, shape: tuple[int, ...], name: str) -> np.ndarray:
    """An image in base64, which is far quicker to write and to read than its numbers."""
    try:
        return np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(shape)
    except ValueError:
        raise Misfit(f"{name} is text, so it should be {math.prod(shape):,} bytes in base64") from None


def numbers(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Nested lists of this shape as float64, all finite even in float32. True and false count as 1 and 0.

    NumPy is not given the lists: it would read numbers out of text, or pad every item to the longest text.
    """
    items = [value]
    for length in shape:
        if not (set(map(type, items)) <= {list} and set(map(len, items)) <= {length}):
            stray = next(item for item in items if not (isinstance(item, list) and len(item) == length))
            raise Misfit(f"{name} should have the shape {list(shape)}, but {brief(stray)} is not a list of {length}")
        items = list(chain.from_iterable(items))
    try:
        found = np.frombuffer(array("d", items)).reshape(shape)
    except TypeError:
        stray = next(item for item in items if not isinstance(item, float | int))
        raise Misfit(f"{name} holds {brief(stray)}, which is not a number") from None
    except OverflowError:
        raise Misfit(f"{name} holds a number that is not finite in float32") from None
    _require(np.abs(found) <= _LARGEST_FLOAT, found, name, "which is not finite in float32")
    return found


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    choices: Any = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + (choices - 1)


def _require(holds: np.ndarray, found: np.ndarray, name: str, otherwise: str, *details: Any) -> None:
    """Name the first entry for which a condition does not hold."""
    if holds.all():
        return
    place = np.unravel_index(holds.argmin(), found.shape)
    where = "".join(f"[{index}]" for index in place)
    raise Misfit(f"{name}{where} is {found[place]:g}, {otherwise.format(*details):.200}")
