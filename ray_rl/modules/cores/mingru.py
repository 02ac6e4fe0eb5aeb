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
        carried = 1.0 - ops.to_float(first)  # 0 at an episode's first step
        h = _linear_scan(ops, kept * carried[:, :, None], added, state["h"])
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
        kept, last_kept = ops.split(kept, [steps - 1, 1], 0)
        added, last_added = ops.split(added, [steps - 1, 1], 0)
        h = _linear_scan(ops, kept, added, before)
        return ops.concat([h, last_kept * h[steps - 2 :] + last_added], 0)
    even_kept, odd_kept = _even_and_odd(ops, kept)
    even_added, odd_added = _even_and_odd(ops, added)
    odd = _linear_scan(ops, odd_kept * even_kept, odd_kept * even_added + odd_added, before)
    before_even = before[None]
    if steps > 2:
        before_even = ops.concat([before_even, odd[: steps // 2 - 1]], 0)
    even = even_kept * before_even + even_added
    return ops.reshape(ops.stack([even, odd], 1), (steps, *shape))


def _even_and_odd(ops: Backend, x: Array) -> tuple[Array, Array]:
    """`x[0::2]` and `x[1::2]`, for an even number of steps."""
    steps, *shape = x.shape
    pairs = steps // 2
    even, odd = ops.split(ops.reshape(x, (pairs, 2, *shape)), [1, 1], 1)
    return ops.reshape(even, (pairs, *shape)), ops.reshape(odd, (pairs, *shape))
