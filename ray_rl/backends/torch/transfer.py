"""Moving a tree of arrays between NumPy and a device in one copy."""

import math
from collections import deque
from collections.abc import Callable
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ray_rl.core import Tree, tree

_ALIGNMENT = 256  # bytes; kernels choose their fastest loads only for aligned operands
_LARGE_ARRAY = 1 << 20  # bytes; from here, torch's copy on several threads is faster than NumPy's


class PackedTensors:
    """Tensors shaped like `example`'s, which lie side by side in one block of memory. They start as zeros.

    A copy to or from a GPU costs far more for being a copy than for its size, so the block travels whole.
    """

    def __init__(self, example: Tree, device: torch.device) -> None:
        self._shapes = tree.apply(lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), example)
        sizes = [math.ceil(leaf.nbytes / _ALIGNMENT) * _ALIGNMENT for leaf in tree.leaves(self._shapes)]
        *self._starts, size = accumulate(sizes, initial=0)
        self._block = torch.zeros(size, dtype=torch.uint8, device=device)
        self.tensors = tree.from_leaves(example, self._views(self._block))
        self._types = [torch.empty(0, dtype=leaf.dtype).numpy().dtype for leaf in tree.leaves(example)]
        self._on_cpu = self._arrays(self._block) if self._block.is_cpu else None
        self._staging: deque[tuple[Tensor, list[np.ndarray], torch.cuda.Event]] = deque()

    def write(self, arrays: Tree) -> None:
        """Copy the arrays in, without waiting for a GPU. One that is short fills only its tensor's first rows."""
        if self._on_cpu is not None:
            _fill(self._on_cpu, arrays)
            return
        # Two pinned blocks take turns, so that one is filled while the other waits in the GPU's queue.
        if len(self._staging) < 2:
            pinned = torch.zeros(len(self._block), dtype=torch.uint8, pin_memory=True)
            self._staging.appendleft((pinned, self._arrays(pinned), torch.cuda.Event()))
        pinned, targets, copied = self._staging[0]
        self._staging.rotate(-1)
        copied.synchronize()
        _fill(targets, arrays)
        self._block.copy_(pinned, non_blocking=True)
        copied.record()

    def read(self) -> Tree:
        """A copy in NumPy. This waits for a GPU."""
        return self._in_numpy(self._block.to("cpu", copy=True))

    def read_later(self) -> Callable[[], Tree]:
        """A function that returns what `read` would now. Only that function waits for a GPU."""
        block = self._block.clone()
        return lambda: self._in_numpy(block.cpu())

    def _in_numpy(self, block: Tensor) -> Tree:
        return tree.from_leaves(self._shapes, self._arrays(block))

    def _views(self, block: Tensor) -> list[Tensor]:
        places = zip(self._starts, tree.leaves(self._shapes), strict=True)
        return [block[start : start + like.nbytes].view(like.dtype).view(like.shape) for start, like in places]

    def _arrays(self, block: Tensor) -> list[np.ndarray]:
        memory = block.numpy()
        places = zip(self._starts, tree.leaves(self._shapes), self._types, strict=True)
        return [np.ndarray(like.shape, dtype, memory, start) for start, like, dtype in places]


def _fill(targets: list[np.ndarray], arrays: Tree) -> None:
    for target, array in zip(targets, tree.leaves(arrays), strict=True):
        rows = target[: len(array)] if target.ndim else target
        if rows.nbytes >= _LARGE_ARRAY and array.flags.carray:
            torch.from_numpy(rows).copy_(torch.from_numpy(array))
        else:
            rows[...] = array
