"""Converts Gymnasium spaces to and from JSON, and reads a Box's bounds."""

import math
import string
import unicodedata
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config import limits
from ray_rl.config.column_names import columns_of, with_columns
from ray_rl.core.errors import CheckpointError

_UNBOUNDED = 1e30
_LEAST_REPEATED = 256  # the entries that each item of a Repeated space counts for, since it is an array of its own


class Repeated(spaces.Space[Any]):
    """A stored copy of RLlib's space of that name: a list of up to `max_len` members of `child_space`."""

    def __init__(self, child_space: Any, max_len: int) -> None:
        super().__init__()
        self.child_space = child_space
        self.max_len = max_len

    def contains(self, x: Any) -> bool:
        return isinstance(x, list | np.ndarray) and len(x) <= self.max_len and all(map(self.child_space.contains, x))

    def __repr__(self) -> str:
        return f"Repeated({self.child_space}, {self.max_len})"


class Words(spaces.Discrete):
    """Choices that have names. A choice's number is its place among the `words`, and either stands for it.

    Unless the user has `ordered` the words, nothing says which number an env means by each.
    """

    def __init__(self, words: Sequence[str], *, ordered: bool = True) -> None:
        if isinstance(words, str) or not all(isinstance(word, str) for word in words):
            raise TypeError("words should be a list of text. In YAML, put quotes around any that is a number")
        self.words = tuple(words)
        self.ordered = ordered
        self._numbers = {plain_word(word): number for number, word in enumerate(words)}
        if len(self._numbers) < len(words):
            raise ValueError("words should differ by more than their case, spacing or a final point")
        super().__init__(len(words))

    @property
    def could_be_numbers(self) -> bool:
        """If so, a number in a table's cell is a word, and not a place among the words."""
        return not all(word[:1].isalpha() for word in self.words)

    def number(self, word: str) -> int:
        try:
            return self._numbers[plain_word(word)]
        except KeyError:
            raise ValueError(f"is {word!r:.80}, which is not one of {list(self.words)!s:.200}") from None

    def contains(self, x: Any) -> bool:
        return plain_word(x) in self._numbers if isinstance(x, str) else super().contains(x)

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, Words):
            return self.words == other.words
        return self.ordered and super().__eq__(other)

    def __repr__(self) -> str:
        return f"Discrete(words={list(self.words)})"


def plain_word(word: str) -> str:
    """The form in which two spellings of a word are equal."""
    plain = " ".join(unicodedata.normalize("NFKC", word).casefold().split())
    return plain.rstrip(".") or plain


def has_words(space: Any) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_words, subspaces(space).values()))
    return isinstance(space, Words)


def is_alike(space: Any, other: Any) -> bool:
    """Whether they are equal, and have words in the same parts. Ordered words alone equal their numbers."""
    if space != other:
        return False
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(is_alike(inner, other[key]) for key, inner in subspaces(space).items())
    return isinstance(space, Words) == isinstance(other, Words)


def in_words(space: Any, member: Any) -> Any:
    """A member of the space, or a vector env's arrays of them, with words in place of the numbers that have any."""
    if isinstance(space, Words):
        return np.array(space.words, object)[member]
    return _by_part(in_words, space, member)


def in_numbers(space: Any, member: Any) -> Any:
    """The inverse of `in_words`. Numbers stay as they are."""
    if not isinstance(space, Words):
        return _by_part(in_numbers, space, member)
    if isinstance(member, np.ndarray) and member.dtype.kind not in "OUT":
        return member
    if isinstance(member, list | np.ndarray) and np.ndim(member):
        number = cache(space.number)
        return np.array([number(each) if isinstance(each, str) else each for each in member])
    return space.number(member) if isinstance(member, str) else member


def _by_part(convert: Callable[[Any, Any], Any], space: Any, member: Any) -> Any:
    if not has_words(space):
        return member
    parts = {key: convert(inner, member[key]) for key, inner in subspaces(space).items()}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def subspaces(space: spaces.Dict | spaces.Tuple) -> dict[Any, Any]:
    """A Dict's spaces by key, or a Tuple's by number."""
    return dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space))


def is_repeated(space: Any) -> bool:
    return hasattr(space, "child_space") and hasattr(space, "max_len")


def is_text(space: Any) -> bool:
    """Gymnasium's Text, or MiniGrid's mission."""
    return isinstance(space, spaces.Text) or any(cls.__name__ == "MissionSpace" for cls in type(space).__mro__)


def space_to_json(space: Any) -> dict[str, Any]:
    data = _unnamed_to_json(space)
    if columns_of(space):
        data["columns"] = list(columns_of(space))
    return data


def _unnamed_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"type": "Text", **lengths, "charset": space.characters}
    if is_text(space):
        return {"type": "Text", "min_length": 0, "max_length": 1000, "charset": string.printable}
    if is_repeated(space):
        return {"type": "Repeated", "spaces": [space_to_json(space.child_space)], "max_len": int(space.max_len)}
    if isinstance(space, spaces.Dict):
        return {
            "type": "Dict",
            "spaces": [[plain_key(key), space_to_json(value)] for key, value in space.spaces.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(value) for value in space.spaces]}
    if isinstance(space, Words):
        return {"type": "Discrete", "n": int(space.n), "start": 0, "words": list(space.words), "ordered": space.ordered}
    if isinstance(space, spaces.Discrete):
        dtype = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **dtype}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": [int(n) for n in space.shape]}
    if isinstance(space, spaces.MultiDiscrete):
        ranges = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **ranges, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        low = np.where(space.bounded_below, space.low.astype(object), -np.inf)  # integers may be unbounded too
        high = np.where(space.bounded_above, space.high.astype(object), np.inf)
        bounds = {"low": _bound(low), "high": _bound(high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    raise TypeError(f"a {type(space).__name__} space cannot be stored")


def space_from_json(data: dict[str, Any]) -> spaces.Space[Any]:
    if (entries := _entries(data)) > limits.SPACE_ENTRIES:
        raise CheckpointError(f"a stored space has {entries:,} entries, and the limit is {limits.SPACE_ENTRIES:,}.")
    return with_columns(_unnamed_from_json(data), data.get("columns", ()))


def _unnamed_from_json(data: dict[str, Any]) -> spaces.Space[Any]:
    match data["type"]:
        case "Dict":
            return spaces.Dict([(plain_key(key), space_from_json(value)) for key, value in data["spaces"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(value) for value in data["spaces"]])
        case "Text":
            return spaces.Text(data["max_length"], min_length=data["min_length"], charset=data["charset"])
        case "Repeated":
            return Repeated(space_from_json(data["spaces"][0]), data["max_len"])
        case "Discrete" if "words" in data:
            return Words(data["words"], ordered=data["ordered"])
        case "Discrete" if "dtype" in data:
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"][0] if len(data["shape"]) == 1 else data["shape"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], dtype=data["dtype"], start=data["start"])
    dtype = np.dtype(data["dtype"])
    shape = tuple(data["shape"])
    low, below = _from_bound(data["low"], dtype, shape)
    high, above = _from_bound(data["high"], dtype, shape)
    box = spaces.Box(low, high, shape, dtype.type)
    box.bounded_below = below
    box.bounded_above = above
    return box


def plain_key(key: Any) -> Any:
    """A key of a Dict space, made of Python's own types. JSON holds a tuple as a list."""
    if isinstance(key, tuple | list):
        return tuple(map(plain_key, key))
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int | float | None):
        raise TypeError(f"the key {key!r} cannot be stored. Keys can be text, numbers and tuples of them")
    return key


def _entries(data: dict[str, Any]) -> int:
    parts = data.get("spaces", ())
    if data["type"] == "Dict":
        parts = [part for _, part in parts]
    shape = [int(size) for size in data.get("shape", ())]
    own = sum(map(_entries, parts)) if parts else abs(math.prod(shape))
    if "max_len" in data:
        return abs(int(data["max_len"])) * max(own, _LEAST_REPEATED)
    return own


def _bound(bound: np.ndarray) -> list[Any]:
    """A Box bound as a flat list, with one entry if all are equal. JSON has no infinity, so that becomes text."""
    flat = bound.ravel()
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [str(value) if value in (np.inf, -np.inf) else value for value in values]


def _from_bound(values: list[Any], dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `_bound`, and where the bound is finite. As in Gymnasium, an integer's infinity is its limit."""
    infinities = {"-inf": np.iinfo(dtype).min, "inf": np.iinfo(dtype).max} if dtype.kind in "iu" else {}
    bound = np.array([infinities.get(value, value) for value in values], object).astype(dtype)
    finite = np.array([not isinstance(value, str) for value in values])
    if len(values) == 1:
        return np.full(shape, bound[0]), np.full(shape, finite[0])
    return bound.reshape(shape), finite.reshape(shape)


def real_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """A Box's bounds as float64, infinite where it has none. Spaces often write that as the largest float."""
    low = space.low.astype(np.float64)
    high = space.high.astype(np.float64)
    return (
        np.where(space.bounded_below & (low > -_UNBOUNDED), low, -np.inf),
        np.where(space.bounded_above & (high < _UNBOUNDED), high, np.inf),
    )


def open_ended(space: Any) -> Any:
    """The space, but unbounded wherever a Box of 32- or 64-bit integers has its type's limit for a bound."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, open_ended(inner)) for key, inner in space.items()])
    if isinstance(space, spaces.Tuple):
        return with_columns(spaces.Tuple([open_ended(inner) for inner in space]), columns_of(space))
    if not (isinstance(space, spaces.Box) and space.low.dtype.kind in "iu" and space.low.itemsize >= 4):
        return space
    space = copy(space)
    limit = np.iinfo(space.low.dtype)
    space.bounded_below = space.bounded_below & (space.low > (limit.min or -1))
    space.bounded_above = space.bounded_above & (space.high < limit.max)
    return space
