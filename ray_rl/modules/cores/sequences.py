"""What the cores share that work on whole sequences at once."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree

Chunk = Callable[[Array, Tree, Array], tuple[Array, Tree]]  # (x, state, first) -> (outputs, state)


def in_chunks(ops: Backend, chunk: Chunk, x: Array, state: Tree, first: Array, length: int) -> tuple[Array, Tree]:
    """Run `chunk` on `length` steps at a time. Work that is quadratic within one is then linear in the sequence."""
    whole, rest = divmod(x.shape[0], length)
    sizes = [length] * whole
    if rest:
        sizes.append(rest)
    if len(sizes) == 1:
        return chunk(x, state, first)
    outputs = []
    for own_x, own_first in zip(ops.split(x, sizes, 0), ops.split(first, sizes, 0), strict=True):
        output, state = chunk(own_x, state, own_first)
        outputs.append(output)
    return ops.concat(outputs, 0), state


def episode_masks(ops: Backend, first: Array) -> tuple[Array, Array]:
    """What each step may remember, as 1 or 0, given `first`, `[t, b]`.

    `[t, b, s]` says whether step `s` is in step `t`'s episode, and no later. `[t, b]` says whether the state from
    before the sequence is.
    """
    so_far = ops.asarray(_up_to(first.shape[0]))
    episode = so_far @ ops.to_float(first)  # how many have started by each step
    apart = ops.abs(episode[:, :, None] - ops.transpose(episode, (1, 0))[None])
    same = ops.relu(1.0 - apart) * so_far[:, None]
    carried = ops.relu(1.0 - episode)
    return same, carried


def dense(ops: Backend, weights: Tree, x: Array) -> Array:
    """A dense layer on the last axis, under any others."""
    if len(x.shape) == 2:
        return ops.dense(x, weights["kernel"], weights["bias"])
    rows = ops.dense(ops.reshape(x, (-1, x.shape[-1])), weights["kernel"], weights["bias"])
    return ops.reshape(rows, (*x.shape[:-1], -1))


@cache
def _up_to(steps: int) -> np.ndarray:
    return np.tri(steps, dtype=np.float32)
