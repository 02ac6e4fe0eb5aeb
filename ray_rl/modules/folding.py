"""Folding time into the batch, for the layers that are not recurrent."""

from ray_rl.backends import Backend
from ray_rl.core import tree
from ray_rl.core.tree import Tree


def fold_time(ops: Backend, arrays: Tree) -> Tree:
    """`[T, B, ...]` to `[T * B, ...]`."""
    return tree.apply(lambda x: ops.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])), arrays)


def unfold_time(ops: Backend, arrays: Tree, steps: int) -> Tree:
    """`[T * B, ...]` to `[T, B, ...]`."""
    return tree.apply(lambda x: ops.reshape(x, (steps, x.shape[0] // steps, *x.shape[1:])), arrays)
