"""Adam (Kingma and Ba 2015) on flat vectors of weights: one formula and one state in every framework."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ray_rl.algorithms.base import WHOLE
from ray_rl.backends import Array, Backend

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5
MOMENTS = ("adam_m", "adam_v")

Flat = dict[str, Array]  # one vector for each part that has its own rate and count of steps


class Layout:
    """Where each named array lies: in the vector of the part that its path begins with."""

    def __init__(self, arrays: Mapping[str, np.ndarray], parts: Iterable[str]) -> None:
        self._shapes = {
            part: {name: array.shape for name, array in arrays.items() if part in (WHOLE, name.partition("/")[0])}
            for part in parts
        }
        self._sizes = {part: [math.prod(shape) for shape in shapes.values()] for part, shapes in self._shapes.items()}
        self.size = sum(map(sum, self._sizes.values()))

    def pack(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            part: np.concatenate([arrays[name].ravel() for name in shapes], dtype=np.float32)
            for part, shapes in self._shapes.items()
        }

    def unpack(self, ops: Backend, flat: Flat) -> dict[str, Array]:
        return {
            name: piece if len(shape) == 1 else ops.reshape(piece, shape)
            for part, vector in flat.items()
            for (name, shape), piece in zip(
                self._shapes[part].items(), ops.split(vector, self._sizes[part]), strict=True
            )
        }


def step_constants(lr: float, step: int) -> tuple[float, float]:
    """The rate and epsilon with the bias corrections of this step (counted from 1) folded in."""
    root = math.sqrt(1 - BETA2**step)
    return lr * root / (1 - BETA1**step), EPSILON * root


def adam_step(
    ops: Backend, weights: Array, m: Array, v: Array, gradient: Array, constants: Array
) -> tuple[Array, Array, Array]:
    m, v = ops.lerp(m, gradient, 1 - BETA1), ops.lerp(v, gradient * gradient, 1 - BETA2)
    return weights - constants[0] * m / (ops.sqrt(v) + constants[1]), m, v
