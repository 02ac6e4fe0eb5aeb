"""A training step as a graph. TensorFlow charges for each argument, so the carry is variables and batches are packed."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from ray_rl import tree
from ray_rl.backends.base import Backend, signature, single_precision
from ray_rl.backends.loop import Loop, Step
from ray_rl.tree import Tree

_WORTH_PACKING = 1 << 15  # entries, at most


class GraphLoop(Loop):
    def __init__(self, ops: Backend, step: Step, device: str, *, small: bool) -> None:
        super().__init__(ops, step)
        self._device, self._small = device, small
        self._graphs: dict[Any, tuple[_Packing, Callable[..., Tree]]] = {}
        self._copy = ops.compile(lambda: tree.apply(tf.identity, self._carry), small=False)

    def _load(self, carry: Tree) -> None:
        with tf.device(self._device):
            if self._carry is None:
                self._carry = tree.apply(tf.Variable, carry)
            tree.apply(lambda variable, value: variable.assign(value), self._carry, carry)

    def _advance(self, arrays: Tree, options: Hashable) -> Tree:
        key = signature(arrays), options
        if key not in self._graphs:
            packing = _Packing(arrays)

            def step(*packs: Any) -> Tree:
                before = tree.apply(tf.convert_to_tensor, self._carry)
                after, outputs = self._step(before, packing.unpack(packs), options)
                tree.apply(lambda variable, old, new: new is old or variable.assign(new), self._carry, before, after)
                return outputs

            self._graphs[key] = packing, self._ops.compile(step, small=self._small)
        packing, graph = self._graphs[key]
        return graph(*map(self._ops.asarray, packing.pack(arrays)))

    def _read(self) -> Tree:
        return self._copy()


class _Packing:
    """Trees like this one as a few arrays: the small leaves of each type end to end, with flags among the floats."""

    def __init__(self, arrays: Tree) -> None:
        self._specs = tree.apply(lambda x: tf.TensorSpec(x.shape, single_precision(x).dtype), arrays)
        groups = defaultdict(list)
        for number, spec in enumerate(tree.leaves(self._specs)):
            kind = tf.float32 if spec.dtype == tf.bool else spec.dtype
            groups[kind.name if math.prod(spec.shape) <= _WORTH_PACKING else number].append(number)
        self._groups = list(groups.values())

    def pack(self, arrays: Tree) -> list[np.ndarray]:
        leaves = tree.leaves(arrays)
        return [
            np.concatenate([leaves[number] for number in group], None) if group[1:] else leaves[group[0]]
            for group in self._groups
        ]

    def unpack(self, packs: tuple[Any, ...]) -> Tree:
        specs, leaves = tree.leaves(self._specs), {}
        for group, pack in zip(self._groups, packs, strict=True):
            pieces = tf.split(pack, [math.prod(specs[number].shape) for number in group]) if group[1:] else [pack]
            for number, piece in zip(group, pieces, strict=True):
                leaves[number] = tf.cast(tf.reshape(piece, specs[number].shape), specs[number].dtype)
        return tree.rebuilt(self._specs, (leaves[number] for number in range(len(specs))))
