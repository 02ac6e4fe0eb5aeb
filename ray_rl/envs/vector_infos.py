"""Reading a vector env's info: a dict of arrays, in which `_key` flags the members that have `key`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.envs.returned import ABSENT
from ray_rl.envs.single_agent import InfoColumn


def row_of(info: dict[str, Any], index: int) -> dict[str, Any]:
    """One member's share."""
    row = {}
    for key, values in info.items():
        if f"_{key}" in info and info[f"_{key}"][index]:
            row[key] = row_of(values, index) if isinstance(values, dict) else values[index]
    return row


def values_and_flags(info: Mapping[str, Any], key: str) -> tuple[Any, Any]:
    """The values under a key or a path, or `ABSENT`, and their flags, which native vector envs may leave out."""
    if key in info:
        return info[key], info.get(f"_{key}")
    outer, _, rest = key.partition("/")
    if rest and isinstance(info.get(outer), Mapping):
        values, flags = values_and_flags(info[outer], rest)
        return values, info.get(f"_{outer}") if flags is None else flags
    return ABSENT, None


def column_of(info: Mapping[str, Any], key: str, size: int) -> InfoColumn | None:
    """None if the key has anything but an array with one number for each of `size` members."""
    values, flags = values_and_flags(info, key)
    if values is ABSENT:
        return InfoColumn(np.zeros(size), np.zeros(size, bool))
    if not (isinstance(values, np.ndarray) and values.shape == (size,) and values.dtype.kind in "biuf"):
        return None
    return InfoColumn(values, np.ones(size, bool) if flags is None else np.asarray(flags, bool))
