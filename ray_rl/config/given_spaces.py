"""A space as a setting: one of Gymnasium's, or a mapping with its `type` and its constructor's keywords."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator

from ray_rl.config import limits
from ray_rl.config.column_names import can_have_columns, with_columns
from ray_rl.config.spaces import Words
from ray_rl.core.errors import summary

_TYPES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
_EXAMPLES = "{type: Box, low: -1, high: 1, shape: [4]} or {type: Discrete, n: 2}"


def as_space(value: Any) -> Any:
    if value is None or isinstance(value, spaces.Space):
        return value
    if not (isinstance(value, Mapping) and "type" in value):
        raise ValueError(f"should be a Gymnasium space, or a mapping such as {_EXAMPLES}")
    if "columns" in value:  # as a stored space has them
        return _named(as_space({key: item for key, item in value.items() if key != "columns"}), value["columns"])
    kind = value["type"]
    if kind not in _TYPES:
        raise ValueError(f"should have one of the types {', '.join(_TYPES)}")
    keywords = {name: item for name, item in value.items() if name != "type"}
    inner = keywords.get("spaces")
    if isinstance(inner, Mapping):
        keywords["spaces"] = {key: as_space(item) for key, item in inner.items()}
    elif isinstance(inner, list | tuple):
        keywords["spaces"] = [as_space(item) for item in inner]
    try:
        if kind == "Box":
            return _box(**keywords)
        if kind == "Discrete" and "words" in keywords:
            return _words(**keywords)
        if kind == "MultiBinary":
            _limit_entries(keywords.get("n", ()))
        return getattr(spaces, kind)(**keywords)
    except (AssertionError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(
            f"is no {kind} space. {summary(error).replace('_box', kind).replace('_words', kind).rstrip('.')}"
        ) from None


def _named(space: Any, columns: Any) -> Any:
    if not (isinstance(columns, list | tuple) and all(isinstance(name, str) for name in columns)):
        raise ValueError("should have a list of names as its columns")
    if not can_have_columns(space, len(columns)):
        raise ValueError(f"is {space}, which {len(columns)} columns cannot fill")
    return with_columns(space, columns)


def _box(*, low: Any = -math.inf, high: Any = math.inf, shape: Any = None, dtype: Any = "float32") -> spaces.Box:
    """A bound is one number or has one for each entry. It may be text, since JSON has no infinity."""
    low = np.array(low, float)
    high = np.array(high, float)
    if shape is None and not (low.shape or high.shape):
        raise ValueError("it needs a shape, such as [4]")
    if shape is None:
        shape = np.broadcast_shapes(low.shape, high.shape)
    _limit_entries(shape)
    kind: Any = np.dtype(dtype).type
    if np.issubdtype(kind, np.floating):
        low = low.astype(kind)
        high = high.astype(kind)
    bounds: list[Any] = [np.broadcast_to(each, shape).copy() if each.shape else each.item() for each in (low, high)]
    return spaces.Box(bounds[0], bounds[1], tuple(np.ravel(shape).tolist()), kind)


def _words(*, words: Any, n: int | None = None, start: int = 0, ordered: bool = True) -> Words:
    space = Words(words, ordered=ordered)
    if start or n not in (None, space.n):
        raise ValueError("words are numbered from 0, and give n, so leave out start and n")
    return space


def _limit_entries(shape: Any) -> None:
    entries = math.prod(int(size) for size in np.ravel(shape))
    if entries > limits.SPACE_ENTRIES:
        raise ValueError(f"it has {entries:,} entries, and the limit is {limits.SPACE_ENTRIES:,}")


GivenSpace = Annotated[Any, BeforeValidator(as_space)]
