"""Acting passes that are compiled once for each size of batch. On a GPU, one is a copy, a launch and a copy back."""

import logging
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch

from ray_rl.backends.base import Backend, Inference
from ray_rl.backends.torch.compiler import NotCompilable
from ray_rl.backends.torch.memory import SpareStorage
from ray_rl.backends.torch.program import Program
from ray_rl.backends.torch.transfer import PackedTensors
from ray_rl.core import Tree, tree

logger = logging.getLogger(__name__)


class CompiledInference(Inference):
    """Batches are padded to a power of two, so that a changing number of agents needs few programs."""

    def __init__(self, ops: Backend, fn: Callable[..., Tree], device: torch.device) -> None:
        super().__init__(ops, fn)
        self.programs: dict[int, Program | None] = {}  # by the padded size
        self._spare: SpareStorage = defaultdict(list)
        self._device = device
        self._shapes: list[tuple[str, tuple[int, ...]]] | None = None

    def load(self, weights: Tree) -> None:
        """The programs read the weights from fixed memory, so new ones are written over the old."""
        shapes = [(name, array.shape) for name, array in tree.flatten(weights).items()]
        if shapes != self._shapes:
            self._packed = PackedTensors(tree.apply(self._ops.asarray, weights), self._device)
            self._shapes = shapes
            self._weights = self._packed.tensors
            self.programs = {}
        self._packed.write(weights)

    def __call__(self, *arrays: Tree) -> Tree:
        count = len(tree.leaves(arrays)[0])
        size = 1 << (count - 1).bit_length()
        if size not in self.programs:
            padded = tree.apply(lambda x: np.resize(x, (size, *x.shape[1:])), arrays)
            self.programs[size] = self._compile(padded)
        program = self.programs[size]
        if program is None:
            return super().__call__(*arrays)
        outputs = program.run(arrays).read()
        return outputs if count == size else tree.select(outputs, slice(count))

    def _compile(self, arrays: Tree) -> Program | None:
        def step(_: Tree, inputs: Tree) -> tuple[Tree, Tree]:
            return (), self._fn(self._weights, *inputs)

        inputs = tree.apply(self._ops.asarray, arrays)
        try:
            return Program(step, (), inputs, self._spare, also_reads=self._weights)
        except NotCompilable as problem:
            logger.warning("torch %s acts uncompiled, which is slower: %s.", torch.__version__, problem)
            return None
