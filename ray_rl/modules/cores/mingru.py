"""The minimal GRU (Feng et al. 2024), whose gate reads only the input."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ray_rl.backends import Array, Backend
from ray_rl.config.values import Size
from ray_rl.core import Tree
from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.sequences import dense
from ray_rl.modules.layers.stacks import HIDDEN_GAIN, layer_weights


class MinGRU(RecurrentCore):
    """`h = (1 - z) h + z c`, where the gate `z` and the candidate `c` are linear in the input.

    At first, the units average over spans that are spread from 2 steps to `window` (Tallec and Ollivier 2018).
    """

    sequence_length = 64

    def __init__(self, input_size: int, size: int, *, window: Annotated[Size, Field(ge=2, le=100_000)] = 128) -> None:
        super().__init__(input_size, size)
        self._window = window

    def init_weights(self, rng: np.random.Generator) -> Tree:
        gate = layer_weights(rng, (self.input_size, self.size), 1.0)
        return {
            "gate": gate | {"bias": -np.log(np.geomspace(2, self._window, self.size) - 1)},
            "candidate": layer_weights(rng, (self.input_size, self.size), 1.0),
            "output": layer_weights(rng, (self.size + self.input_size, self.size), HIDDEN_GAIN),
        }

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        kept, added = self._terms(ops, weights, x)
        h = kept * state["h"] + added
        return self._read(ops, weights, h, x), {"h": h}

    def sequence(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        kept, added = self._terms(ops, weights, x)
        h = _linear_scan(ops, kept * (1.0 - ops.to_float(first))[:, :, None], added, state["h"])
        return self._read(ops, weights, h, x), {"h": h[x.shape[0] - 1]}

    def _terms(self, ops: Backend, weights: Tree, x: Array) -> tuple[Array, Array]:
        gate = ops.sigmoid(dense(ops, weights["gate"], x))
        return 1.0 - gate, gate * dense(ops, weights["candidate"], x)

    def _read(self, ops: Backend, weights: Tree, h: Array, x: Array) -> Array:
        return ops.relu(dense(ops, weights["output"], ops.concat([h, x])))


def _linear_scan(ops: Backend, kept: Array, added: Array, before: Array) -> Array:
    """Every `h[t] = kept[t] h[t - 1] + added[t]`, in `log t` rounds and work that is linear in `t` (Blelloch 1990).

    Two steps make one of the same form. Solving for the pairs gives the odd steps, and the even ones follow from those.
    """
    steps, *shape = added.shape
    if steps == 1:
        return kept * before[None] + added
    if steps % 2:
        (kept, last_kept), (added, last_added) = (ops.split(each, [steps - 1, 1], 0) for each in (kept, added))
        h = _linear_scan(ops, kept, added, before)
        return ops.concat([h, last_kept * h[steps - 2 :] + last_added], 0)
    pairs = steps // 2
    (even_kept, odd_kept), (even_added, odd_added) = (
        [ops.reshape(half, (pairs, *shape)) for half in ops.split(ops.reshape(each, (pairs, 2, *shape)), [1, 1], 1)]
        for each in (kept, added)
    )
    odd = _linear_scan(ops, odd_kept * even_kept, odd_kept * even_added + odd_added, before)
    even = even_kept * (ops.concat([before[None], odd[: pairs - 1]], 0) if pairs > 1 else before[None]) + even_added
    return ops.reshape(ops.stack([even, odd], 1), (steps, *shape))
