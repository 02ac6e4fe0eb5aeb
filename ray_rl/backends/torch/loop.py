"""A training step with no model code, autograd or allocation: recorded once for each set of shapes, then repeated."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from ray_rl.backends.base import Backend, Calls, UpdateLoop, UpdateStep, signature_of
from ray_rl.backends.torch.kernels import bind
from ray_rl.backends.torch.memory import MemoryPlan, SpareStorage
from ray_rl.backends.torch.tape import Unrepeatable, copying, record
from ray_rl.core import tree
from ray_rl.core.tree import Tree

logger = logging.getLogger(__name__)


class RecordedLoop(UpdateLoop):
    """Its programs all work on one carry, in place, and share their working memory."""

    def __init__(self, ops: Backend, step: UpdateStep) -> None:
        super().__init__(ops, step)
        self.programs: dict[Any, Program | None] = {}
        self._spare: SpareStorage = defaultdict(list)
        self._carry: Tree = None
        self._given_back: Tree = None  # a copy of that, until it moves on

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        current, self._given_back = carry is self._given_back, None
        if not current:
            self._load(carry)
        outputs = [self._advance(*call) for call in calls]
        self._given_back = tree.apply(torch.clone, self._carry)
        return self._given_back, self._in_numpy(outputs)

    def _load(self, carry: Tree) -> None:
        if self._carry is None:
            self._carry = tree.apply(torch.empty_like, carry)
        tree.apply(torch.Tensor.copy_, self._carry, carry)

    def _advance(self, arrays: Tree, options: Hashable) -> Tree:
        key = signature_of((arrays, options))
        if key not in self.programs:
            inputs = tree.apply(lambda x: self._ops.asarray(x.copy()), arrays)
            try:
                self.programs[key] = Program(partial(self._step, self._carry, inputs, options), self._spare)
            except Unrepeatable as problem:
                logger.warning("torch %s runs this update unrecorded, which is slower: %s.", torch.__version__, problem)
                self.programs[key] = None
        if program := self.programs[key]:
            return program.run(arrays)
        after, outputs = self._step(self._carry, tree.apply(self._ops.asarray, arrays), options)
        outputs = tree.apply(torch.clone, outputs)  # one may be part of the carry
        self._load(after)
        return outputs


class Program:
    """Making one checks it against the step that it records, and leaves the carry as it was. `run` moves that on."""

    def __init__(self, step: partial[tuple[Tree, Tree]], spare: SpareStorage) -> None:
        carry, inputs, _ = step.args
        before = tree.apply(torch.clone, carry)
        kernels, returned = record(step, tree.leaves((carry, inputs)))
        memory = MemoryPlan(kernels, tree.leaves(carry), tree.leaves(returned), spare)
        expected = tree.apply(torch.clone, returned)
        after, outputs = memory.placed(returned)
        self._outputs = tree.apply(torch.empty_like, outputs)
        kernels = [
            *map(memory.place, kernels),
            *tree.leaves(tree.apply(copying, (self._outputs, carry), (outputs, after))),
        ]
        try:
            with _bare():
                self.calls = [call for kernel in kernels for call in bind(kernel)]
            tree.apply(_require_close, expected, (carry, self._outputs))
        finally:
            tree.apply(torch.Tensor.copy_, carry, before)

        self._on_cpu = tree.leaves(carry)[0].is_cpu
        self._inputs = [leaf.numpy() if self._on_cpu else leaf for leaf in tree.leaves(inputs)]
        if not self._on_cpu:  # one launch for all the kernels
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._play()
            self._captured, self.calls = self.calls, [graph.replay]  # the old calls keep their memory alive

    def run(self, arrays: Tree) -> Tree:
        for place, array in zip(self._inputs, tree.leaves(arrays), strict=True):
            place[...] = array if self._on_cpu else torch.from_numpy(np.require(array, requirements="W"))
        self._play()
        return tree.apply(torch.clone, self._outputs)

    def _play(self) -> None:
        with _bare():
            for call in self.calls:
                call()


@contextmanager
def _bare() -> Iterator[None]:
    with torch.inference_mode(), np.errstate(all="ignore"):
        yield


def _require_close(expected: torch.Tensor, actual: torch.Tensor) -> None:
    if expected.isfinite().all() and not torch.allclose(actual, expected, rtol=1e-3, atol=1e-3):
        raise Unrepeatable("its recording gave other numbers")
