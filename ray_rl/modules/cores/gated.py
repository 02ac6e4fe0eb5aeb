"""The LSTM (Hochreiter and Schmidhuber 1997) and the GRU (Cho et al. 2014)."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from ray_rl.backends.base import Array, Backend
from ray_rl.core import Tree
from ray_rl.modules.cores.base import CoreStep, RecurrentCore
from ray_rl.modules.layers.stacks import fold_time, orthogonal, unfold_time
from ray_rl.modules.shapes import Spec


class _GatedCore(RecurrentCore):
    """A core whose gates are `x @ kernel + bias` and `h @ recurrent`, concatenated in torch's order."""

    kind: str
    gates: int

    def init_weights(self, rng: np.random.Generator) -> Tree:
        def matrix(rows: int) -> np.ndarray:
            return np.concatenate([orthogonal(rng, (rows, self.size)) for _ in range(self.gates)], 1)

        bias = np.zeros(self.gates * self.size, np.float32)
        return {"kernel": matrix(self.input_size), "recurrent": matrix(self.size), "bias": bias}

    @abstractmethod
    def _update(self, ops: Backend, weights: Tree, from_input: Array, state: Tree) -> tuple[Array, Tree]: ...

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        return self._update(ops, weights, ops.dense(x, weights["kernel"], weights["bias"]), state)

    def outputs(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> Array:
        self._check_sequence(x, state, first)
        fused = ops.fused_core(self.kind, weights, x, state, first)
        return super().outputs(ops, weights, x, state, first) if fused is None else fused

    def _for_sequence(self, ops: Backend, weights: Tree, x: Array) -> tuple[Array, CoreStep]:
        rows = ops.dense(fold_time(ops, x), weights["kernel"], weights["bias"])
        from_input = unfold_time(ops, rows, x.shape[0])
        return from_input, partial(self._update, ops, weights)


class LSTM(_GatedCore):
    kind = "lstm"
    gates = 4

    def state_specs(self) -> dict[str, Any]:
        return {"h": Spec("b hidden", hidden=self.size), "c": Spec("b hidden", hidden=self.size)}

    def _update(self, ops: Backend, weights: Tree, from_input: Array, state: Tree) -> tuple[Array, Tree]:
        gates = from_input + ops.product(state["h"], weights["recurrent"])
        i, f, _, o = ops.split(ops.sigmoid(gates), [self.size] * 4)  # the input, forget and output gates, in one call
        candidate = ops.tanh(gates[..., 2 * self.size : 3 * self.size])
        c = f * state["c"] + i * candidate
        h = o * ops.tanh(c)
        return h, {"h": h, "c": c}


class GRU(_GatedCore):
    """A GRU whose reset gate applies after the recurrent product, as in torch and cuDNN."""

    kind = "gru"
    gates = 3

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return super().init_weights(rng) | {"recurrent_bias": np.zeros(self.size, np.float32)}

    def _update(self, ops: Backend, weights: Tree, from_input: Array, state: Tree) -> tuple[Array, Tree]:
        reset_x, update_x, candidate_x = ops.split(from_input, [self.size] * 3)
        reset_h, update_h, candidate_h = ops.split(ops.product(state["h"], weights["recurrent"]), [self.size] * 3)
        reset = ops.sigmoid(reset_x + reset_h)
        candidate = ops.tanh(candidate_x + reset * (candidate_h + weights["recurrent_bias"]))
        update = ops.sigmoid(update_x + update_h)
        h = candidate + update * (state["h"] - candidate)
        return h, {"h": h}
