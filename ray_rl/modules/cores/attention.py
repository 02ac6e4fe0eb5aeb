"""A gated transformer block over a window of past steps (Parisotto et al. 2020)."""

import math
from functools import cache, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ray_rl.backends import Array, Backend
from ray_rl.config.values import Number, Size
from ray_rl.core import Tree
from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.sequences import dense, episode_masks, in_chunks
from ray_rl.modules.layers.stacks import HIDDEN_GAIN, layer_weights
from ray_rl.modules.shapes import Spec

_CHUNK = 32
_UNSEEN = -1e9
_POSITION_GAIN = 32.0  # Adam moves a weight by about `lr` an update, and a sharp focus needs a bias of 5 or more


class Attention(RecurrentCore):
    """Each step attends to itself and the `window` steps before it. Each head adds a learned bias for each age.

    The state is those steps' normalised inputs, which serve as both keys and values. The usual key and value matrices
    are folded into the query's and the output's, so a step projects only itself. Places from before the episode hold
    zeros, and so draw attention only by their age.
    """

    sequence_length = 64

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        window: Annotated[Size, Field(le=4096)] = 64,
        heads: Annotated[Size, Field(le=64)] = 4,
        mlp_size: Size | None = None,
        gate_bias: Number = 0.0,
    ) -> None:
        super().__init__(input_size, size)
        self._window = window
        self._heads = heads
        self._mlp_size = mlp_size or size
        self._gate_bias = gate_bias

    def init_weights(self, rng: np.random.Generator) -> Tree:
        size = self.size
        wide = self._heads * self.size
        slopes = np.linspace(0, 1, self._heads) ** 3 / 2  # one head starts even, and others ever nearer the present
        ages = np.maximum(-np.outer(slopes, np.arange(self._window + 1)), -6)
        attention_gate = self._gate_weights(rng)
        mlp_gate = self._gate_weights(rng)
        return {
            "input": layer_weights(rng, (self.input_size, size), 1.0),
            "query": layer_weights(rng, (size, wide), 0.1),
            "ages": (ages - ages.min(1, keepdims=True) / 2) / _POSITION_GAIN,
            "mix": layer_weights(rng, (wide, size), HIDDEN_GAIN),
            "mlp_in": layer_weights(rng, (size, self._mlp_size), HIDDEN_GAIN),
            "mlp_out": layer_weights(rng, (self._mlp_size, size), 1.0),
            "attention_gate": attention_gate,
            "mlp_gate": mlp_gate,
        }

    def _gate_weights(self, rng: np.random.Generator) -> Tree:
        gate = layer_weights(rng, (self.size, self.size), 1.0)
        return gate | {"bias": gate["bias"] - self._gate_bias}

    def state_specs(self) -> dict[str, Any]:
        return {"past": Spec("b window hidden", window=self._window, hidden=self.size)}  # the newest first

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        x = dense(ops, weights["input"], x)
        now = _normalised(ops, x)
        seen = ops.concat([now[:, None], state["past"]], 1)
        queries = ops.reshape(self._queries(ops, weights, now), (-1, self._heads, self.size))
        scores = queries @ ops.transpose(seen, (0, 2, 1)) + self._age_bias(ops, weights)
        shares = ops.exp(ops.log_softmax(scores))
        found = ops.reshape(shares @ seen, (-1, self._heads * self.size))
        return self._output(ops, weights, x, found), {"past": seen[:, : self._window]}

    def sequence(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        x = dense(ops, weights["input"], x)
        attend = partial(self._attend, ops, weights)
        found, state = in_chunks(ops, attend, _normalised(ops, x), state, first, _CHUNK)
        return self._output(ops, weights, x, found), state

    def _attend(self, ops: Backend, weights: Tree, now: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        """What each head of each step finds among the chunk's steps and the state's, all of them newest first."""
        steps, batch = first.shape
        heads = self._heads
        window = self._window
        backwards, ages, too_far = map(ops.asarray, _layout(steps, window))
        same, carried = episode_masks(ops, first)
        of_state = carried[:, :, None] * ops.asarray(np.ones(window, np.float32))
        own = ops.concat([same @ backwards, of_state])  # 1 at the places that are in the step's episode
        own = ops.transpose(own, (1, 0, 2))[:, :, None]  # [b, t, 1, place]
        now = ops.transpose(now, (1, 0, 2))
        seen = ops.concat([backwards @ now, state["past"]], 1)  # [b, place, size]

        by_age = ops.transpose(self._age_bias(ops, weights), (1, 0))
        bias = ops.transpose(ops.rows(by_age, ages), (0, 2, 1))  # [t, head, place]
        queries = ops.reshape(self._queries(ops, weights, now), (batch, steps * heads, -1))
        scores = ops.reshape(queries @ ops.transpose(seen, (0, 2, 1)), (batch, steps, heads, -1))
        shares = ops.exp(ops.log_softmax(scores * own + (bias + too_far[:, None]))) * own
        shares = ops.reshape(shares, (batch, steps * heads, -1))
        found = ops.reshape(shares @ seen, (batch, steps, -1))
        found = ops.transpose(found, (1, 0, 2))
        remembered = seen * own[:, steps - 1, 0, :, None]
        return found, {"past": remembered[:, :window]}

    def _age_bias(self, ops: Backend, weights: Tree) -> Array:
        """It is bounded, or a head that has fitted the noise at one age would get no gradient at any other again."""
        bias = _POSITION_GAIN * weights["ages"]
        bound = max(math.log(self._window), 4.0)
        return bias / ops.sqrt(1.0 + bias * bias / bound**2)

    def _queries(self, ops: Backend, weights: Tree, now: Array) -> Array:
        return dense(ops, weights["query"], now) * self.size**-0.5

    def _output(self, ops: Backend, weights: Tree, x: Array, found: Array) -> Array:
        """Each half of the block adds to `x`, through a gate that `x` sets."""
        attention_gate = ops.sigmoid(dense(ops, weights["attention_gate"], x))
        mixed = ops.relu(dense(ops, weights["mix"], found))
        x = x + attention_gate * mixed

        hidden = ops.relu(dense(ops, weights["mlp_in"], _normalised(ops, x)))
        mlp_output = dense(ops, weights["mlp_out"], hidden)
        mlp_gate = ops.sigmoid(dense(ops, weights["mlp_gate"], x))
        return x + mlp_gate * mlp_output


def _normalised(ops: Backend, x: Array) -> Array:
    """`x` over its root mean square (Zhang and Sennrich 2019)."""
    return x / ops.sqrt(ops.sum(x * x, -1)[..., None] / x.shape[-1] + 1e-6)


@cache
def _layout(steps: int, window: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrix that reverses a chunk. Then for each step and place: its age, and a penalty if that is out of view."""
    ages = np.add.outer(np.arange(steps) - (steps - 1), np.arange(steps + window))
    too_far = np.where((ages < 0) | (ages > window), _UNSEEN, 0).astype(np.float32)
    backwards = np.eye(steps, dtype=np.float32)[::-1].copy()
    return backwards, ages.clip(0, window), too_far
