"""Layer normalisation (Ba et al. 2016)."""

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree

_EPSILON = 1e-5


def layer_norm_weights(size: int) -> Tree:
    return {"scale": np.ones(size, np.float32), "shift": np.zeros(size, np.float32)}


def layer_norm(ops: Backend, weights: Tree, x: Array) -> Array:
    return ops.layer_norm(x, weights["scale"], weights["shift"], _EPSILON)
