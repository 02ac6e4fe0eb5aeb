"""Weights as one flat vector for each part, so that an optimiser's step is a few large operations."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ray_rl.backends.base import Array, Backend
from ray_rl.core.weights import RUNNING, part_of

Flat = dict[str, Array]  # by part


class FlatLayout:
    """Packs arrays, which are named by path, and unpacks them again. Running statistics have a vector of their own."""

    def __init__(self, arrays: Mapping[str, np.ndarray], parts: Iterable[str], *, has_critic: bool) -> None:
        self._shapes: dict[str, dict[str, tuple[int, ...]]] = {part: {} for part in parts}
        for path, array in arrays.items():
            part = RUNNING if RUNNING in path.split("/") else part_of(path, has_critic=has_critic)
            self._shapes.setdefault(part, {})[path] = array.shape
        self._sizes: dict[str, list[int]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for part, shapes in self._shapes.items():
            self._sizes[part] = [math.prod(shape) for shape in shapes.values()]
            self.shapes |= shapes
        self.size = sum(math.prod(shape) for shape in self.shapes.values())

    def pack(self, arrays: Mapping[str, np.ndarray], parts: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The vectors of these parts, or of all."""
        if parts is None:
            parts = self._shapes
        vectors = {}
        for part in parts:
            pieces = [arrays[path].ravel() for path in self._shapes[part]]
            vectors[part] = np.concatenate(pieces, dtype=np.float32)
        return vectors

    def unpack(self, ops: Backend, flat: Flat) -> dict[str, Array]:
        arrays = {}
        for part, vector in flat.items():
            pieces = ops.split(vector, self._sizes[part])
            for (path, shape), piece in zip(self._shapes[part].items(), pieces, strict=True):
                arrays[path] = piece if len(shape) == 1 else ops.reshape(piece, shape)
        return arrays
