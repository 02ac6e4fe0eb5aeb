"""Observations whose size varies, which are text and lists, as arrays whose size is fixed."""

import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config.spaces import is_repeated, is_text, subspaces

TEXT_FEATURES = 256
Convert = Callable[[Any], Any]


def fixed_size(space: Any) -> tuple[Any, Convert | None]:
    """The space with a fixed size, and the function that converts an observation to it, if it needs any."""
    if is_text(space):
        return spaces.MultiBinary(TEXT_FEATURES), text_features
    if is_repeated(space):
        child, convert = fixed_size(space.child_space)
        return _padded(child, convert, space.max_len)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space, None
    keyed = isinstance(space, spaces.Dict)
    parts = {}
    converters = {}
    for key, inner in subspaces(space).items():
        parts[key], convert = fixed_size(inner)
        if convert:
            converters[key] = convert
    if not converters:
        return space, None

    def converted(obs: Any) -> Any:
        values = dict(obs) if keyed else dict(enumerate(obs))  # a dict by number serves for a tuple
        for key, convert in converters.items():
            values[key] = convert(obs[key])
        return values

    if keyed:
        return spaces.Dict(list(parts.items())), converted
    return spaces.Tuple(list(parts.values())), converted


@lru_cache(4096)
def text_features(text: str) -> np.ndarray:
    """Flags for the text's words and pairs of neighbouring words, by the hashing trick (Weinberger et al. 2009).

    The pairs tell "red ball, blue key" from "blue ball, red key".
    """
    words = re.findall(r"\w+", text.lower())
    features = np.zeros(TEXT_FEATURES, np.int8)
    pairs = [" ".join(pair) for pair in pairwise(words)]
    for term in words + pairs:
        features[zlib.crc32(term.encode()) % TEXT_FEATURES] = 1
    return features


def _padded(child: Any, convert: Convert | None, length: int) -> tuple[Any, Convert]:
    """A list as its `length` and its `items`, padded with blanks."""
    space = spaces.Dict([("length", spaces.Discrete(length + 1)), ("items", spaces.Tuple([child] * length))])
    blank = _blank(child)

    def padded(obs: Any) -> Any:
        if len(obs) > length:
            raise ValueError(f"a list has {len(obs)} items, but its max_len is {length}")
        items = [convert(item) for item in obs] if convert else list(obs)
        items += [blank] * (length - len(obs))
        return {"length": len(obs), "items": items}

    return space, padded


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {key: _blank(inner) for key, inner in subspaces(space).items()}
    return getattr(space, "start", np.zeros(space.shape or ()))
