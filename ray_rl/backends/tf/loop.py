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

_MAX_STEPS = 32  # in one call
_MAX_BYTES = 1 << 21  # of the batches in one call


class GraphLoop(UpdateLoop):
    def __init__(self, ops: Backend, step: UpdateStep, *, small: bool) -> None:
        super().__init__(ops, step)
        self._small = small
        self._graphs: dict[Hashable, tuple[_Packing, Callable[..., Tree]]] = {}

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        outputs = []
        array_calls = ((tree.apply(np.asarray, arrays), options) for arrays, options in calls)
        for signature, group in groupby(array_calls, signature_of):
            for arrays, options in group:
                if signature not in self._graphs:
                    self._graphs[signature] = self._graph(arrays, options)
                packing, graph = self._graphs[signature]
                batches = [arrays]
                batches += [later for later, _ in islice(group, packing.rows - 1)]
                count = self._ops.asarray(np.array(len(batches), np.int32))
                packs = [self._ops.asarray(pack) for pack in packing.pack(batches)]
                carry, stacked = graph(carry, count, *packs)
                stacked = tree.apply(self._ops.to_numpy, stacked)
                outputs += [tree.select(stacked, row) for row in range(len(batches))]
        return carry, outputs

    def _graph(self, example: Tree, options: Hashable) -> tuple["_Packing", Callable[..., Tree]]:
        rows = 1
        if self._small:
            batch_bytes = sum(leaf.nbytes for leaf in tree.leaves(example))
            rows = min(max(_MAX_BYTES // batch_bytes, 1), _MAX_STEPS)
        packing = _Packing(example, rows)

        def one(carry: Tree, row: Any, packs: Sequence[Any]) -> tuple[Tree, Tree]:
            return self._step(carry, packing.unpack(packs, row), options)

        def many(carry: Tree, count: Any, *packs: Any) -> tuple[Tree, Tree]:
            if packing.rows == 1:
                carry, output = one(carry, 0, packs)
                return carry, tree.select(output, None)
            compiled = tf.function(one, autograph=False).get_concrete_function(carry, count, packs)

            def body(row: Any, carry: Tree, stacked: Tree) -> tuple[Any, Tree, Tree]:
                carry, output = compiled(carry, row, packs)
                written = tree.apply(lambda rows, x: tf.tensor_scatter_nd_update(rows, [[row]], [x]), stacked, output)
                return row + 1, carry, written

            _, example_output = compiled.structured_outputs
            blank = tree.apply(lambda x: tf.zeros([packing.rows, *x.shape], x.dtype), example_output)
            _, carry, stacked = tf.while_loop(lambda row, *_: row < count, body, (0, carry, blank))
            return carry, stacked

        return packing, self._ops.compile(many, small=self._small)


class _Packing:
    """A layout of up to `rows` batches in one array per dtype, `[rows, size]`. A row is a batch's flattened leaves."""

    def __init__(self, example: Tree, rows: int) -> None:
        self.rows = rows
        self._specs = tree.apply(lambda x: tf.TensorSpec(x.shape, single_precision(x).dtype), example)
        self._groups: dict[type, list[int]] = defaultdict(list)
        self._sizes = [math.prod(spec.shape) for spec in tree.leaves(self._specs)]
        for number, spec in enumerate(tree.leaves(self._specs)):
            dtype = np.float32 if spec.dtype == tf.bool else spec.dtype.as_numpy_dtype
            self._groups[dtype].append(number)

    def pack(self, batches: Sequence[Tree]) -> list[np.ndarray]:
        packs = []
        leaves_by_batch = [tree.leaves(batch) for batch in batches]
        for dtype, group in self._groups.items():
            width = sum(self._sizes[number] for number in group)
            pack = np.empty((self.rows, width), dtype)
            for row, leaves in zip(pack, leaves_by_batch, strict=False):
                np.concatenate([leaves[number] for number in group], None, out=row)
            packs.append(pack)
        return packs

    def unpack(self, packs: Sequence[Any], row: Any) -> Tree:
        specs = tree.leaves(self._specs)
        leaves = {}
        for group, pack in zip(self._groups.values(), packs, strict=True):
            pieces = tf.split(pack[row], [self._sizes[number] for number in group])
            for number, piece in zip(group, pieces, strict=True):
                spec = specs[number]
                leaves[number] = tf.cast(tf.reshape(piece, spec.shape), spec.dtype)
        return tree.from_leaves(self._specs, (leaves[number] for number in range(len(specs))))
