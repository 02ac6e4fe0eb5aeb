"""A step compiled to kernels on fixed memory, and the check that it gives the real step's numbers."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from ray_rl.backends.torch.compiler import NotCompilable, copy_kernel, kernels_of
from ray_rl.backends.torch.kernels import BoundKernel, bind
from ray_rl.backends.torch.memory import MemoryPlan, SpareStorage
from ray_rl.backends.torch.transfer import PackedTensors
from ray_rl.core import Tree, tree

_STEP_TOLERANCE = 0.05  # Adam's first steps magnify the rounding of gradients that are nearly 0


class Program:
    """A compiled step. The constructor checks it against the real step and restores the carry; `run` advances it."""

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
        constants, unless they are in `also_reads`. `one_thread` promises that every run is limited to one thread.
        """
        device = tree.leaves((carry, example))[0].device
        self._inputs = PackedTensors(example, device)
        inputs = tree.apply(torch.Tensor.copy_, self._inputs.tensors, example)
        before = tree.apply(torch.clone, carry)
        varying = tree.leaves((carry, inputs, also_reads))
        kernels, returned = kernels_of(partial(step, carry, inputs), varying)
        memory = MemoryPlan(kernels, tree.leaves(carry), tree.leaves(returned), spare)
        expected = tree.apply(torch.clone, returned)

        after, outputs = memory.relocate(returned)
        self._outputs = PackedTensors(outputs, device)
        kernels = memory.relocate(kernels)
        kernels += tree.leaves(tree.apply(copy_kernel, self._outputs.tensors, outputs))
        kernels += tree.leaves(tree.apply(copy_kernel, carry, after))

        self.calls: list[BoundKernel] = []
        try:
            with torch.inference_mode(), np.errstate(all="ignore"):
                for kernel in kernels:
                    self.calls += bind(kernel, one_thread)
            if device.type == "cuda":  # one launch for all the kernels, and it is that launch which is checked
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    self._run_kernels()
                self._captured = self.calls  # they keep their memory alive
                self.calls = [graph.replay]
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
    expected_carry, expected_outputs = expected
    actual_carry, actual_outputs = actual
    tree.apply(_require_same_change, before, expected_carry, actual_carry)
    tree.apply(_require_close, expected_outputs, actual_outputs)


def _require_close(expected: torch.Tensor, actual: torch.Tensor) -> None:
    if expected.isfinite().all() and not torch.allclose(actual, expected, rtol=1e-3, atol=1e-4):
        raise NotCompilable("its compiled form gave other numbers")


def _require_same_change(before: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor) -> None:
    """A step is tiny beside the weights, so the two must agree on what it changed, apart from rounding."""
    rounding = 2 * torch.finfo(actual.dtype).eps * expected.abs()
    error = ((actual - expected).abs() - rounding).clamp(min=0)
    agrees = error.norm() <= _STEP_TOLERANCE * (expected - before).norm()
    if expected.isfinite().all() and not agrees:
        raise NotCompilable("its compiled form gave other numbers")
