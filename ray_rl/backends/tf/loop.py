"""Gradient steps as a TensorFlow graph. Each call and argument has an overhead, so many batches share one call."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import tensorflow as tf

from ray_rl.backends.base import Backend, Calls, UpdateLoop, UpdateStep, signature_of, single_precision
from ray_rl.core import Tree, tree

_MAX_STEPS, _MAX_BYTES = 32, 1 << 21  # in one call


class GraphLoop(UpdateLoop):
    def __init__(self, ops: Backend, step: UpdateStep, *, small: bool) -> None:
        super().__init__(ops, step)
        self._small = small
        self._graphs: dict[Hashable, tuple[_Packing, Callable[..., Tree]]] = {}

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        outputs = []
        for signature, group in groupby(((tree.apply(np.asarray, x), options) for x, options in calls), signature_of):
            for arrays, options in group:
                if signature not in self._graphs:
                    self._graphs[signature] = self._graph(arrays, options)
                packing, graph = self._graphs[signature]
                batches = [arrays, *(call[0] for call in islice(group, packing.rows - 1))]
                count = np.array(len(batches), np.int32)
                carry, stacked = graph(carry, *map(self._ops.asarray, [count, *packing.pack(batches)]))
                stacked = tree.apply(self._ops.to_numpy, stacked)
                outputs += [tree.select(stacked, row) for row in range(len(batches))]
        return carry, outputs

    def _graph(self, example: Tree, options: Hashable) -> tuple["_Packing", Callable[..., Tree]]:
        size = sum(leaf.nbytes for leaf in tree.leaves(example))
        packing = _Packing(example, min(max(_MAX_BYTES // size, 1), _MAX_STEPS) if self._small else 1)

        def one(carry: Tree, row: Any, packs: Sequence[Any]) -> tuple[Tree, Tree]:
            return self._step(carry, packing.unpack(packs, row), options)

        def many(carry: Tree, count: Any, *packs: Any) -> tuple[Tree, Tree]:
            if packing.rows == 1:
                carry, output = one(carry, 0, packs)
                return carry, tree.select(output, None)
            traced = tf.function(one, autograph=False).get_concrete_function(carry, count, packs)

            def body(row: Any, carry: Tree, stacked: Tree) -> tuple[Any, Tree, Tree]:
                carry, output = traced(carry, row, packs)
                written = tree.apply(lambda rows, x: tf.tensor_scatter_nd_update(rows, [[row]], [x]), stacked, output)
                return row + 1, carry, written

            blank = tree.apply(lambda x: tf.zeros([packing.rows, *x.shape], x.dtype), traced.structured_outputs[1])
            return tuple(tf.while_loop(lambda row, *_: row < count, body, (0, carry, blank))[1:])

        return packing, self._ops.compile(many, small=self._small)


class _Packing:
    """A layout of up to `rows` batches in one array per dtype, `[rows, size]`. A row is a batch's flattened leaves."""

    def __init__(self, example: Tree, rows: int) -> None:
        self.rows, self._specs = rows, tree.apply(lambda x: tf.TensorSpec(x.shape, single_precision(x).dtype), example)
        self._groups: dict[type, list[int]] = defaultdict(list)
        self._sizes = [math.prod(spec.shape) for spec in tree.leaves(self._specs)]
        for number, spec in enumerate(tree.leaves(self._specs)):
            self._groups[np.float32 if spec.dtype == tf.bool else spec.dtype.as_numpy_dtype].append(number)

    def pack(self, batches: Sequence[Tree]) -> list[np.ndarray]:
        packs, trees = [], [tree.leaves(batch) for batch in batches]
        for dtype, group in self._groups.items():
            packs.append(np.empty((self.rows, sum(self._sizes[number] for number in group)), dtype))
            for row, leaves in zip(packs[-1], trees, strict=False):
                np.concatenate([leaves[number] for number in group], None, out=row)
        return packs

    def unpack(self, packs: Sequence[Any], row: Any) -> Tree:
        specs, leaves = tree.leaves(self._specs), {}
        for group, pack in zip(self._groups.values(), packs, strict=True):
            for number, piece in zip(group, tf.split(pack[row], [self._sizes[n] for n in group]), strict=True):
                leaves[number] = tf.cast(tf.reshape(piece, specs[number].shape), specs[number].dtype)
        return tree.from_leaves(self._specs, (leaves[number] for number in range(len(specs))))
