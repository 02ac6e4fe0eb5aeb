"""Converts Gymnasium spaces to and from JSON."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config import limits
from ray_rl.core.errors import CheckpointError


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(value)] for key, value in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(value) for value in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": [int(n) for n in space.shape]}
    if isinstance(space, spaces.MultiDiscrete):
        ranges = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **ranges, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    raise TypeError(f"a {type(space).__name__} space cannot be stored")


def space_from_json(data: dict[str, Any]) -> spaces.Space[Any]:
    if (entries := _entries(data)) > limits.SPACE_ENTRIES:
        raise CheckpointError(f"a stored space has {entries:,} entries, and the limit is {limits.SPACE_ENTRIES:,}.")
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(value)) for key, value in data["spaces"]])
        case "Tuple":
            return spaces.Tuple([space_from_json(value) for value in data["spaces"]])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"][0] if len(data["shape"]) == 1 else data["shape"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], dtype=data["dtype"], start=data["start"])
    dtype, shape = np.dtype(data["dtype"]), tuple(data["shape"])
    low, high = (np.array(data[side], object).astype(dtype) for side in ("low", "high"))
    low, high = (np.full(shape, bound[0]) if len(bound) == 1 else bound.reshape(shape) for bound in (low, high))
    return spaces.Box(low, high, shape, dtype.type)


def _entries(data: dict[str, Any]) -> int:
    parts = [part[1] if data["type"] == "Dict" else part for part in data.get("spaces", ())]
    return sum(map(_entries, parts)) if parts else abs(math.prod(int(n) for n in data.get("shape", ())))


def _bound(bound: np.ndarray) -> list[Any]:
    """A Box bound as a flat list, with one entry if all are equal. JSON has no infinity, so that becomes text."""
    flat = bound.ravel()
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [str(value) if value in (np.inf, -np.inf) else value for value in values]
