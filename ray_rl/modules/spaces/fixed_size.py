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
        return _padded(*fixed_size(space.child_space), space.max_len)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space, None
    keyed = isinstance(space, spaces.Dict)
    parts = {key: fixed_size(inner) for key, inner in subspaces(space).items()}
    converters = {key: convert for key, (_, convert) in parts.items() if convert}
    if not converters:
        return space, None

    def converted(obs: Any) -> Any:  # a dict by number serves for a tuple
        return dict(obs if keyed else enumerate(obs)) | {key: each(obs[key]) for key, each in converters.items()}

    inner = [(key, fixed) for key, (fixed, _) in parts.items()]
    return spaces.Dict(inner) if keyed else spaces.Tuple([fixed for _, fixed in inner]), converted


@lru_cache(4096)
def text_features(text: str) -> np.ndarray:
    """Flags for the text's words and pairs of neighbouring words, by the hashing trick (Weinberger et al. 2009).

    The pairs tell "red ball, blue key" from "blue ball, red key".
    """
    words, features = re.findall(r"\w+", text.lower()), np.zeros(TEXT_FEATURES, np.int8)
    for term in (*words, *map(" ".join, pairwise(words))):
        features[zlib.crc32(term.encode()) % TEXT_FEATURES] = 1
    return features


def _padded(child: Any, convert: Convert | None, length: int) -> tuple[Any, Convert]:
    """A list as its `length` and its `items`, padded with blanks."""
    space = spaces.Dict([("length", spaces.Discrete(length + 1)), ("items", spaces.Tuple([child] * length))])
    blank = _blank(child)

    def padded(obs: Any) -> Any:
        if len(obs) > length:
            raise ValueError(f"a list has {len(obs)} items, but its max_len is {length}")
        return {"length": len(obs), "items": [*(map(convert, obs) if convert else obs), *[blank] * (length - len(obs))]}

    return space, padded


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return {key: _blank(inner) for key, inner in subspaces(space).items()}
    return getattr(space, "start", np.zeros(space.shape or ()))
