"""The Legendre memory unit (Voelker et al. 2019), in its linear form (Chilkuri and Eliasmith 2021)."""

from functools import cache, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ray_rl.backends import Array, Backend
from ray_rl.config.values import Size
from ray_rl.core import Tree
from ray_rl.modules.cores.base import RecurrentCore
from ray_rl.modules.cores.sequences import dense, episode_masks, in_chunks
from ray_rl.modules.layers.stacks import HIDDEN_GAIN, layer_weights
from ray_rl.modules.shapes import Spec

_CHUNK = 32
_HALVINGS = 40


class LMU(RecurrentCore):
    """Each of a few learned signals is kept as the Legendre polynomials that fit its last `window` steps.

    The recurrence is fixed, so it remembers from the first update on. Only what goes in and comes out is learned.
    """

    sequence_length = 64

    def __init__(
        self,
        input_size: int,
        size: int,
        *,
        window: Annotated[Size, Field(le=100_000)] = 72,
        order: Annotated[Size, Field(le=512)] = 96,
        channels: Annotated[Size, Field(le=1024)] = 3,
    ) -> None:
        super().__init__(input_size, size)
        self._window = window
        self._order = order
        self._channels = channels

    def init_weights(self, rng: np.random.Generator) -> Tree:
        remembered = self._channels * self._order
        return {
            "signals": layer_weights(rng, (self.input_size, self._channels), 1.0),
            "output": layer_weights(rng, (remembered + self.input_size, self.size), HIDDEN_GAIN),
        }

    def state_specs(self) -> dict[str, Any]:
        return {"memory": Spec("b channels order", channels=self._channels, order=self._order)}

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        decay, intake = map(ops.asarray, _recurrence(self._window, self._order))
        before = ops.reshape(state["memory"], (-1, self._order))
        decayed = ops.product(before, decay)
        signals = ops.reshape(dense(ops, weights["signals"], x), (-1, 1))
        memory = decayed + signals * intake
        output = self._read(ops, weights, ops.reshape(memory, (-1, self._channels * self._order)), x)
        return output, {"memory": ops.reshape(memory, (-1, self._channels, self._order))}

    def sequence(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        signals = dense(ops, weights["signals"], x)
        memory, state = in_chunks(ops, partial(self._remember, ops), signals, state, first, _CHUNK)
        return self._read(ops, weights, memory, x), state

    def _remember(self, ops: Backend, signals: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        """The recurrence, unrolled: the memory at `t` is the sum of each signal's response, and of the state's."""
        steps, batch = first.shape
        order = self._order
        responses, decays = map(ops.asarray, _unrolled(self._window, order, steps))
        same, carried = episode_masks(ops, first)
        heard = same[:, :, None] * ops.transpose(signals, (1, 2, 0))[None]  # [t, b, channel, s]
        new = ops.reshape(heard, (steps, -1, steps)) @ responses
        before = ops.reshape(state["memory"], (-1, order))
        old = ops.reshape(before @ decays, (-1, steps, order))
        old = ops.transpose(old, (1, 0, 2))
        new = ops.reshape(new, (steps, batch, -1))
        old = ops.reshape(old, (steps, batch, -1))
        memory = new + old * carried[:, :, None]
        return memory, {"memory": ops.reshape(memory[steps - 1], (batch, self._channels, order))}

    def _read(self, ops: Backend, weights: Tree, memory: Array, x: Array) -> Array:
        return ops.relu(dense(ops, weights["output"], ops.concat([memory, x])))


@cache
def _recurrence(window: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """`decay` and `intake` in `memory = memory @ decay + signal * intake`, for a signal that holds over each step.

    The polynomials are scaled so that each coefficient of white noise varies about as much as the noise.
    """
    row, column = np.ogrid[:order, :order]
    norms = np.sqrt(2 * np.arange(order) + 1.0)
    rates = np.zeros((order + 1, order + 1))  # the last row is the signal, which does not change
    signs = np.where(row <= column, 1.0, (-1.0) ** (row - column))
    rates[:-1, :-1] = -np.outer(norms, norms) * signs / window
    rates[-1, :-1] = norms / np.sqrt(window)
    change = rates / 2**_HALVINGS  # exp(rates) - 1, over a step that is then doubled again and again
    for _ in range(_HALVINGS):
        change = 2 * change + change @ change
    decay = np.eye(order) + change[:-1, :-1]
    intake = change[-1, :-1]
    return decay.astype(np.float32), intake.astype(np.float32)


@cache
def _unrolled(window: int, order: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """What a signal at `s` adds to the memory at `t`, `[t, s, order]`; and `decay` to each power, side by side."""
    decay, intake = (array.astype(np.float64) for array in _recurrence(window, order))
    powers = [np.eye(order)]
    for _ in range(steps):
        powers.append(powers[-1] @ decay)
    ages = np.abs(np.subtract.outer(np.arange(steps), np.arange(steps)))  # later signals are masked out
    responses = (intake @ np.stack(powers))[ages]
    decays = np.concatenate(powers[1:], 1)
    return responses.astype(np.float32), decays.astype(np.float32)
