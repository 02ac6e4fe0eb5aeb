"""One env's spaces, from those that a simulator has: they may be the older Gym's, or those of the whole batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.core.errors import ConfigError


def in_gymnasium(space: Any) -> Any:
    if isinstance(space, spaces.Space):
        return space
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping):
        return spaces.Dict([(key, in_gymnasium(part)) for key, part in parts.items()])
    if isinstance(parts, tuple | list):
        return spaces.Tuple(map(in_gymnasium, parts))
    if hasattr(space, "low"):
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.MultiBinary(space.n) if space.shape else spaces.Discrete(space.n)
    raise ConfigError(f"the simulator has {space!r:.60} as a space. Give it one of Gymnasium's.", "env")


def is_batch_of(size: int, space: Any) -> bool:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return all(is_batch_of(size, part) for part in parts.values())
    return tuple(getattr(space, "shape", None) or ())[:1] == (size,)


def one_of(batch: Any) -> Any:
    """The first env's share of a space for which `is_batch_of` holds."""
    batch = in_gymnasium(batch)
    if isinstance(batch, spaces.Dict):
        return spaces.Dict([(key, one_of(part)) for key, part in batch.items()])
    if isinstance(batch, spaces.Box):
        return spaces.Box(np.asarray(batch.low[0]), np.asarray(batch.high[0]), dtype=batch.low.dtype.type)
    if isinstance(batch, spaces.MultiBinary):
        return spaces.MultiBinary(batch.shape[1:] or 1)
    if batch.nvec.ndim == 1:
        return spaces.Discrete(batch.nvec[0], start=batch.start[0])
    return spaces.MultiDiscrete(batch.nvec[0], start=batch.start[0])
