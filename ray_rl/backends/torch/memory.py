"""Giving a tape's results fixed places, reused as early as they can be, so that the work stays in the cache."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ray_rl.backends.torch.tape import Kernel, block_of

SpareStorage = defaultdict[tuple[int, torch.device], list[torch.UntypedStorage]]  # by size


class MemoryPlan:
    """Inputs and constants stay where they are. The last copy of an array of the `carry` is that array itself.

    Places are taken from `spare` and all end up there, for other tapes to use between this one's runs.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel],
        carry: Sequence[torch.Tensor],
        results: Sequence[torch.Tensor],
        spare: SpareStorage,
    ) -> None:
        last_use = {block: at for at, kernel in enumerate(kernels) for block in kernel.reads | kernel.writes}
        last_use |= dict.fromkeys(map(block_of, results), -1)
        carried = {block_of(array): array.untyped_storage() for array in carry}
        self._places: dict[int, torch.UntypedStorage] = {}
        lent: dict[int, torch.UntypedStorage] = {}  # by the block that has each now
        for at, kernel in enumerate(kernels):
            ending = [block for block in map(block_of, (*kernel.operands, *kernel.made)) if last_use[block] == at]
            donors = _overwritable(kernel, ending)
            for made in kernel.made:
                block, own = block_of(made), made.untyped_storage()
                if kernel.name == "clone" and donors and donors[0] in carried:
                    self._places[block] = carried[donors[0]]
                    continue
                offered = [lent.pop(donor) for donor in [each for each in donors if each in lent][:1]]
                self._places[block] = lent[block] = (offered or spare[_size(own)] or [own]).pop()
            for block in ending:
                if block in lent:
                    spare[_size(lent[block])].append(lent.pop(block))
        for place in lent.values():
            spare[_size(place)].append(place)

    def place(self, kernel: Kernel) -> Kernel:
        return replace(kernel, **{name: self.placed(getattr(kernel, name)) for name in ("args", "kwargs", "made")})

    def placed(self, value: Any) -> Any:
        """`value`, with each tensor in it moved to its place and cut off from autograd."""
        if isinstance(value, torch.Tensor):
            place = self._places.get(block_of(value), value.untyped_storage())
            moved = torch.empty(0, dtype=value.dtype, device=value.device)
            return moved.set_(place, value.storage_offset(), value.shape, value.stride())
        if isinstance(value, dict):
            return {key: self.placed(item) for key, item in value.items()}
        return type(value)(map(self.placed, value)) if isinstance(value, list | tuple) else value


def _overwritable(kernel: Kernel, ending: list[int]) -> list[int]:
    """The blocks that nothing reads afterwards, and that an elementwise kernel can write its result over."""
    if len(kernel.made) != 1 or not (kernel.name == "clone" or torch.Tag.pointwise in kernel.op.tags):
        return []
    unfit = {block_of(operand) for operand in kernel.operands if _layout(operand) != _layout(kernel.made[0])}
    return [block for block in map(block_of, kernel.operands) if block in ending and block not in unfit]


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    """The stride of an axis that has one entry means nothing."""
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tensor.shape, strides, tensor.storage_offset(), _size(tensor.untyped_storage())


def _size(storage: torch.UntypedStorage) -> tuple[int, torch.device]:
    return storage.nbytes(), storage.device
