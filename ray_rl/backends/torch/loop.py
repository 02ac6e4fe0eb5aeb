"""Gradient steps that are compiled once for each set of shapes, then repeated with no autograd or allocation."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from ray_rl.backends import NUMPY
from ray_rl.backends.base import Backend, Calls, UpdateLoop, UpdateStep, signature_of
from ray_rl.backends.torch.compiler import NotCompilable
from ray_rl.backends.torch.memory import SpareStorage
from ray_rl.backends.torch.program import Program
from ray_rl.core import Tree, tree

logger = logging.getLogger(__name__)


class CompiledLoop(UpdateLoop):
    """A loop with one `Program` for each signature. All update one carry in place, and share their working memory."""

    def __init__(self, ops: Backend, step: UpdateStep, *, one_thread: bool = False) -> None:
        super().__init__(ops, step)
        self._one_thread = one_thread
        self.programs: dict[Any, Program | None] = {}
        self._spare: SpareStorage = defaultdict(list)
        self._carry: Tree = None
        self._returned: Tree = None  # the copy of the carry that was last returned, while the two are equal

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        loaded = carry is self._returned
        self._returned = None
        if not loaded:
            self._load(carry)
        with NUMPY.threads(1) if self._one_thread else nullcontext():
            readers = [self._advance(arrays, options) for arrays, options in calls]
        self._returned = tree.apply(torch.clone, self._carry)
        return self._returned, [read() for read in readers]

    def _load(self, carry: Tree) -> None:
        if self._carry is None:
            self._carry = tree.apply(torch.empty_like, carry)
        tree.apply(torch.Tensor.copy_, self._carry, carry)

    def _advance(self, arrays: Tree, options: Hashable) -> Callable[[], Tree]:
        """Take one step. The function that is returned reads its outputs, and waits for a GPU to do so."""
        key = signature_of((arrays, options))
        if key not in self.programs:
            try:
                self.programs[key] = self._compile(arrays, options)
            except NotCompilable as problem:
                self._give_up(key, problem)
        if program := self.programs[key]:
            return program.run(arrays).read_later()
        return self._keep(*self._uncompiled(arrays, options))

    def _compile(self, arrays: Tree, options: Hashable) -> Program:
        def step(carry: Tree, batch: Tree) -> tuple[Tree, Tree]:
            return self._step(carry, batch, options)

        inputs = tree.apply(lambda x: self._ops.asarray(x.copy()), arrays)
        return Program(step, self._carry, inputs, self._spare, one_thread=self._one_thread)

    def _uncompiled(self, arrays: Tree, options: Hashable) -> tuple[Tree, Tree]:
        after, outputs = self._step(self._carry, tree.apply(self._ops.asarray, arrays), options)
        return after, tree.apply(torch.clone, outputs)  # an output may share memory with the carry

    def _keep(self, after: Tree, outputs: Tree) -> Callable[[], Tree]:
        self._load(after)
        return partial(tree.apply, self._ops.to_numpy, outputs)

    def _give_up(self, key: Hashable, problem: NotCompilable) -> None:
        logger.warning("torch %s runs this update uncompiled, which is slower: %s.", torch.__version__, problem)
        self.programs[key] = None
