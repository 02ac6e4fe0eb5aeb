"""Reading a vector env's info: a dict of arrays, in which `_key` flags the members that have `key`.

A batched simulator's has no flags, and may have values that are the whole batch's. Those hold for every member.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.core.fragment import SUCCESS
from ray_rl.envs.returned import ABSENT
from ray_rl.envs.single_agent import InfoColumn


def row_of(info: dict[str, Any], index: int, size: int) -> dict[str, Any]:
    """The share of one of `size` members."""
    row = {}
    for key, values in info.items():
        flags = info.get(f"_{key}")
        is_flags = str(key).startswith("_") and key[1:] in info
        if is_flags or (flags is not None and not flags[index]):
            continue
        if isinstance(values, dict):
            row[key] = row_of(values, index, size)
        elif flags is not None or (isinstance(values, np.ndarray) and values.shape[:1] == (size,)):
            row[key] = values[index]
        else:
            row[key] = values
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
    """None if the key has anything but one number for each of `size` members, or one for all of them."""
    values, flags = values_and_flags(info, key)
    if values is ABSENT:
        return InfoColumn(np.zeros(size), np.zeros(size, bool))
    if isinstance(values, int | float | np.generic):
        values = np.asarray(values)
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        return None
    if values.shape == (size, 1):
        values = values[:, 0]
    elif values.shape == () and key != SUCCESS:  # a share of the batch says nothing of one episode
        values = np.full(size, values)
    if values.shape != (size,):
        return None
    return InfoColumn(values, np.ones(size, bool) if flags is None else np.asarray(flags, bool))
