"""Batch renormalisation (Ioffe 2017), whose running statistics are weights like any others."""

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.core.weights import RUNNING

RENORM = "batch_renorm"  # the coefficient that goes from plain batch normalisation at 0 to full renormalisation at 1
_MOMENTUM = 0.99
_EPSILON = 1e-3
_LARGEST_RATIO = 3.0
_LARGEST_OFFSET = 5.0


class BatchRenorm:
    """One serves all of a network's layers, each of which has its own weights.

    A pass in the `mode` "train" changes nothing. It notes how far each running statistic is from the batch's, and
    `drift` turns that into a gradient. So the statistics pass through a compiled step, and between learners, as
    gradients do.
    """

    def __init__(self) -> None:
        self.mode = "eval"
        self.begin(0.0)

    def begin(self, renorm: Array) -> None:
        """Call this before each loss."""
        self._renorm = renorm
        self._gaps: list[Array] = []

    def drift(self, ops: Backend) -> Array:
        """A term whose gradient, subtracted from the running statistics, is one step of their moving average."""
        return 0.5 * (1 - _MOMENTUM) * sum(ops.sum(gap * gap) for gap in self._gaps)

    def init_weights(self, size: int) -> Tree:
        zeros = np.zeros(size, np.float32)
        ones = np.ones(size, np.float32)
        return {"scale": ones, "shift": zeros, RUNNING: {"mean": zeros, "var": ones}}

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        """`x` is `[n, size]`. In training, `y = scale ((x - μ_batch) / σ_batch r + d) + shift`, where the constants

        r = clip(σ_batch / σ, 1 / r_max, r_max),    d = clip((μ_batch - μ) / σ, -d_max, d_max)

        bring it to what the running statistics would give.
        """
        running = tree.apply(ops.stop_gradient, weights[RUNNING])
        running_std = ops.sqrt(running["var"] + _EPSILON)
        if self.mode != "train":
            factor = weights["scale"] / running_std
            return x * factor + (weights["shift"] - running["mean"] * factor)
        mean = ops.sum(x, 0) / x.shape[0]
        centred = x - mean
        var = ops.sum(centred * centred, 0) / x.shape[0]
        self._gaps.append(weights[RUNNING]["mean"] - ops.stop_gradient(mean))
        self._gaps.append(weights[RUNNING]["var"] - ops.stop_gradient(var))
        std = ops.sqrt(var + _EPSILON)
        r_max = 1 + (_LARGEST_RATIO - 1) * self._renorm
        d_max = _LARGEST_OFFSET * self._renorm
        r = ops.stop_gradient(ops.clip(std / running_std, 1 / r_max, r_max))
        d = ops.stop_gradient(ops.clip((mean - running["mean"]) / running_std, -d_max, d_max))
        return centred * (weights["scale"] * r / std) + (weights["scale"] * d + weights["shift"])
