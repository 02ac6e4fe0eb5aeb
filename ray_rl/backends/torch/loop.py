"""Gradient steps that are recorded once for each set of shapes, then repeated with no autograd or allocation."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from ray_rl.backends import NUMPY
from ray_rl.backends.base import Backend, Calls, UpdateLoop, UpdateStep, signature_of
from ray_rl.backends.torch.kernels import bind
from ray_rl.backends.torch.memory import MemoryPlan, SpareStorage
from ray_rl.backends.torch.recording import Unrepeatable, copy_kernel, record
from ray_rl.backends.torch.transfer import PackedTensors
from ray_rl.core import Tree, tree

logger = logging.getLogger(__name__)

_STEP_TOLERANCE = 0.05  # Adam's first steps magnify the rounding of gradients that are nearly 0


class RecordedLoop(UpdateLoop):
    """A loop with one `Program` for each signature. All update one carry in place, and share their working memory."""

    def __init__(self, ops: Backend, step: UpdateStep, *, one_thread: bool = False) -> None:
        super().__init__(ops, step)
        self._one_thread = one_thread
        self.programs: dict[Any, Program | None] = {}
        self._spare: SpareStorage = defaultdict(list)
        self._carry: Tree = None
        self._returned: Tree = None  # the copy of the carry that was last returned, while the two are equal

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        loaded, self._returned = carry is self._returned, None
        if not loaded:
            self._load(carry)
        with NUMPY.threads(1) if self._one_thread else nullcontext():
            outputs = [self._advance(*call) for call in calls]
        self._returned = tree.apply(torch.clone, self._carry)
        return self._returned, [read() for read in outputs]

    def _load(self, carry: Tree) -> None:
        if self._carry is None:
            self._carry = tree.apply(torch.empty_like, carry)
        tree.apply(torch.Tensor.copy_, self._carry, carry)

    def _advance(self, arrays: Tree, options: Hashable) -> Callable[[], Tree]:
        """Take one step. The function that is returned reads its outputs, and waits for a GPU to do so."""
        key = signature_of((arrays, options))
        if key not in self.programs:
            inputs = tree.apply(lambda x: self._ops.asarray(x.copy()), arrays)
            try:
                self.programs[key] = Program(
                    lambda carry, batch: self._step(carry, batch, options),
                    self._carry,
                    inputs,
                    self._spare,
                    one_thread=self._one_thread,
                )
            except Unrepeatable as problem:
                self._give_up(key, problem)
        if program := self.programs[key]:
            return program.run(arrays).read_later()
        return self._keep(*self._unrecorded(arrays, options))

    def _unrecorded(self, arrays: Tree, options: Hashable) -> tuple[Tree, Tree]:
        after, outputs = self._step(self._carry, tree.apply(self._ops.asarray, arrays), options)
        return after, tree.apply(torch.clone, outputs)  # an output may share memory with the carry

    def _keep(self, after: Tree, outputs: Tree) -> Callable[[], Tree]:
        self._load(after)
        return partial(tree.apply, self._ops.to_numpy, outputs)

    def _give_up(self, key: Hashable, problem: Unrepeatable) -> None:
        logger.warning("torch %s runs this update unrecorded, which is slower: %s.", torch.__version__, problem)
        self.programs[key] = None


class Program:
    """A recorded step. The constructor checks it against the real step and restores the carry; `run` advances it."""

    def __init__(
        self,
        step: Callable[[Tree, Tree], tuple[Tree, Tree]],
        carry: Tree,
        example: Tree,
        spare: SpareStorage,
        also_reads: Tree = (),
        one_thread: bool = False,
    ) -> None:
        """`step(carry, example)` gives the next carry and the outputs. Other tensors that it reads are taken to be
        constants, unless they are in `also_reads`. `one_thread` is as in `bind`.
        """
        device = tree.leaves((carry, example))[0].device
        self._inputs = PackedTensors(example, device)
        inputs = tree.apply(torch.Tensor.copy_, self._inputs.tensors, example)
        before = tree.apply(torch.clone, carry)
        kernels, returned = record(partial(step, carry, inputs), tree.leaves((carry, inputs, also_reads)))
        memory = MemoryPlan(kernels, tree.leaves(carry), tree.leaves(returned), spare)
        expected = tree.apply(torch.clone, returned)
        after, outputs = memory.relocate(returned)
        self._outputs = PackedTensors(outputs, device)
        copies = tree.leaves(tree.apply(copy_kernel, (self._outputs.tensors, carry), (outputs, after)))
        kernels = [*memory.relocate(kernels), *copies]
        try:
            with torch.inference_mode(), np.errstate(all="ignore"):
                self.calls = [call for kernel in kernels for call in bind(kernel, one_thread)]
            if device.type == "cuda":  # one launch for all the kernels, and it is that launch which is checked
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    self._run_kernels()
                self._captured, self.calls = self.calls, [graph.replay]  # the old calls keep their memory alive
                tree.apply(torch.Tensor.copy_, carry, before)
                graph.replay()
            require_same_step(before, expected, (carry, self._outputs.tensors))
        finally:
            tree.apply(torch.Tensor.copy_, carry, before)

    def run(self, arrays: Tree) -> PackedTensors:
        """Returns the outputs, which the next run overwrites."""
        self._inputs.write(arrays)
        self._run_kernels()
        return self._outputs

    def _run_kernels(self) -> None:
        with torch.inference_mode(), np.errstate(all="ignore"):
            for call in self.calls:
                call()


def require_same_step(before: Tree, expected: tuple[Tree, Tree], actual: tuple[Tree, Tree]) -> None:
    """Each step is the carry after it, and its outputs."""
    tree.apply(_require_same_change, before, expected[0], actual[0])
    tree.apply(_require_close, expected[1], actual[1])


def _require_close(expected: torch.Tensor, actual: torch.Tensor) -> None:
    if expected.isfinite().all() and not torch.allclose(actual, expected, rtol=1e-3, atol=1e-4):
        raise Unrepeatable("its recording gave other numbers")


def _require_same_change(before: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor) -> None:
    """A step is tiny beside the weights, so the two must agree on what it changed, apart from rounding."""
    error = ((actual - expected).abs() - 2 * torch.finfo(actual.dtype).eps * expected.abs()).clamp(min=0)
    if expected.isfinite().all() and not error.norm() <= _STEP_TOLERANCE * (expected - before).norm():
        raise Unrepeatable("its recording gave other numbers")
