"""Adam (Kingma and Ba 2015) on one flat vector of all the weights: one formula and one state in every framework."""

import math
from collections.abc import Mapping

import numpy as np

from ray_rl.backends import Array, Backend

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5

AdamState = dict[str, Array]  # flat "weights", and the moments "adam_m" and "adam_v"
STATE_KEYS = ("weights", "adam_m", "adam_v")


class Layout:
    """Where each named array lies in the flat vector."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._shapes = {name: array.shape for name, array in arrays.items()}
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        self.size = sum(self._sizes)

    def pack(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([arrays[name].ravel() for name in self._shapes], dtype=np.float32)

    def unpack(self, ops: Backend, flat: Array) -> dict[str, Array]:
        parts = zip(self._shapes.items(), ops.split(flat, self._sizes), strict=True)
        return {name: part if len(shape) == 1 else ops.reshape(part, shape) for (name, shape), part in parts}


def step_constants(lr: float, step: int) -> np.ndarray:
    """The rate and epsilon with the bias corrections of this step (counted from 1) folded in."""
    root = math.sqrt(1 - BETA2**step)
    return np.array([lr * root / (1 - BETA1**step), EPSILON * root], np.float32)


def adam_step(ops: Backend, state: AdamState, gradient: Array, constants: Array) -> AdamState:
    m = state["adam_m"] + (1 - BETA1) * (gradient - state["adam_m"])
    v = state["adam_v"] + (1 - BETA2) * (gradient * gradient - state["adam_v"])
    return {"weights": state["weights"] - constants[0] * m / (ops.sqrt(v) + constants[1]), "adam_m": m, "adam_v": v}
