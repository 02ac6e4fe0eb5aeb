"""Assigning fixed storage to a program's tensors, reused as early as possible so that the work stays in cache."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ray_rl.backends.torch.compiler import Kernel, block_of

SpareStorage = defaultdict[tuple[int, torch.device], list[torch.UntypedStorage]]  # by size


class MemoryPlan:
    """The storage of each tensor that the kernels allocate. Inputs and constants keep their own.

    The last clone of a `carry` tensor shares that tensor's storage, so the carry is updated in place. Storage is
    borrowed from `spare` and all returned to it, so other programs can use it between this one's runs.
    """

    def __init__(
        self, kernels: Sequence[Kernel], carry: Sequence[Tensor], results: Sequence[Tensor], spare: SpareStorage
    ) -> None:
        last_use = _last_uses(kernels, results)
        carried = {block_of(array): array.untyped_storage() for array in carry}
        self._storage: dict[int, torch.UntypedStorage] = {}
        in_use: dict[int, torch.UntypedStorage] = {}  # by the block that occupies it
        for at, kernel in enumerate(kernels):
            blocks = [block_of(tensor) for tensor in (*kernel.operands, *kernel.made)]
            ending = [block for block in blocks if last_use[block] == at]
            donors = _overwritable(kernel, ending)
            for made in kernel.made:
                block = block_of(made)
                own = made.untyped_storage()
                if kernel.name == "clone" and donors and donors[0] in carried:
                    self._storage[block] = carried[donors[0]]
                    continue
                donor = next((each for each in donors if each in in_use), None)
                if donor is not None:
                    storage = in_use.pop(donor)
                elif spare[_size(own)]:
                    storage = spare[_size(own)].pop()
                else:
                    storage = own
                self._storage[block] = storage
                in_use[block] = storage
            for block in ending:
                if block in in_use:
                    storage = in_use.pop(block)
                    spare[_size(storage)].append(storage)
        for storage in in_use.values():
            spare[_size(storage)].append(storage)

    def relocate(self, value: Any) -> Any:
        """`value`, with each tensor in it moved to its planned storage and detached from autograd."""
        if isinstance(value, Kernel):
            return replace(value, **self.relocate(vars(value)))
        if isinstance(value, Tensor):
            storage = self._storage.get(block_of(value), value.untyped_storage())
            moved = torch.empty(0, dtype=value.dtype, device=value.device)
            return moved.set_(storage, value.storage_offset(), value.shape, value.stride())
        if isinstance(value, dict):
            return {key: self.relocate(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.relocate, value))
        return value


def _last_uses(kernels: Sequence[Kernel], results: Sequence[Tensor]) -> dict[int, int]:
    """For each block, the position of the last kernel that touches it. A result's is -1, so it is never given up."""
    last_use = {}
    for at, kernel in enumerate(kernels):
        for block in kernel.reads | kernel.writes:
            last_use[block] = at
    for result in results:
        last_use[block_of(result)] = -1
    return last_use


def _overwritable(kernel: Kernel, ending: list[int]) -> list[int]:
    """The blocks that nothing reads afterwards, and that an elementwise kernel can write its result over."""
    elementwise = kernel.name == "clone" or torch.Tag.pointwise in kernel.op.tags
    if len(kernel.made) != 1 or not elementwise:
        return []
    unfit = {block_of(operand) for operand in kernel.operands if _layout(operand) != _layout(kernel.made[0])}
    return [block for block in map(block_of, kernel.operands) if block in ending and block not in unfit]


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    """A tensor's layout in memory, without the strides of axes of size 1, which mean nothing."""
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tensor.shape, strides, tensor.storage_offset(), _size(tensor.untyped_storage())


def _size(storage: torch.UntypedStorage) -> tuple[int, torch.device]:
    return storage.nbytes(), storage.device
