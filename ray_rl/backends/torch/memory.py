"""Assigning fixed storage to a recording's tensors, reused as early as possible so that the work stays in cache."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ray_rl.backends.torch.recording import Kernel, block_of

SpareStorage = defaultdict[tuple[int, torch.device], list[torch.UntypedStorage]]  # by size


class MemoryPlan:
    """The storage of each tensor that the kernels allocate. Inputs and constants keep their own.

    The last clone of a `carry` tensor shares that tensor's storage, so the carry is updated in place. Storage is
    borrowed from `spare` and all returned to it, so other recordings can use it between this one's runs.
    """

    def __init__(
        self, kernels: Sequence[Kernel], carry: Sequence[Tensor], results: Sequence[Tensor], spare: SpareStorage
    ) -> None:
        last_use = {block: at for at, kernel in enumerate(kernels) for block in kernel.reads | kernel.writes}
        last_use |= dict.fromkeys(map(block_of, results), -1)
        carried = {block_of(array): array.untyped_storage() for array in carry}
        self._storage: dict[int, torch.UntypedStorage] = {}
        in_use: dict[int, torch.UntypedStorage] = {}  # by the block that occupies it
        for at, kernel in enumerate(kernels):
            ending = [block for block in map(block_of, (*kernel.operands, *kernel.made)) if last_use[block] == at]
            donors = _overwritable(kernel, ending)
            for made in kernel.made:
                block, own = block_of(made), made.untyped_storage()
                if kernel.name == "clone" and donors and donors[0] in carried:
                    self._storage[block] = carried[donors[0]]
                    continue
                offered = [in_use.pop(donor) for donor in [each for each in donors if each in in_use][:1]]
                self._storage[block] = in_use[block] = (offered or spare[_size(own)] or [own]).pop()
            for block in ending:
                if block in in_use:
                    spare[_size(in_use[block])].append(in_use.pop(block))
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
        return type(value)(map(self.relocate, value)) if isinstance(value, list | tuple) else value


def _overwritable(kernel: Kernel, ending: list[int]) -> list[int]:
    """The blocks that nothing reads afterwards, and that an elementwise kernel can write its result over."""
    if len(kernel.made) != 1 or not (kernel.name == "clone" or torch.Tag.pointwise in kernel.op.tags):
        return []
    unfit = {block_of(operand) for operand in kernel.operands if _layout(operand) != _layout(kernel.made[0])}
    return [block for block in map(block_of, kernel.operands) if block in ending and block not in unfit]


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    """A tensor's layout in memory, without the strides of axes of size 1, which mean nothing."""
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tensor.shape, strides, tensor.storage_offset(), _size(tensor.untyped_storage())


def _size(storage: torch.UntypedStorage) -> tuple[int, torch.device]:
    return storage.nbytes(), storage.device
