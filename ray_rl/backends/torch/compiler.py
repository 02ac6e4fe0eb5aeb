"""Compiling a function, gradients included, to a straight list of the kernels that read and write memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}
_SHAPE_ONLY = ("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones", "new_full")


class NotCompilable(Exception):
    """A function cannot be compiled, because its kernels depend on more than its arguments' shapes."""


def block_of(tensor: torch.Tensor) -> int:
    """An id for the block of memory that a tensor and all its views share."""
    return tensor.untyped_storage()._cdata


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


@dataclass(frozen=True)
class Kernel:
    """One call of a torch operator."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    made: tuple[torch.Tensor, ...]  # the tensors that it allocates
    changed: frozenset[int] = frozenset()  # the blocks that it writes in place

    @property
    def name(self) -> str:
        return self.op.overloadpacket.__name__

    @property
    def operands(self) -> list[torch.Tensor]:
        return [] if self.name in _SHAPE_ONLY else list(tensors_in((self.args, self.kwargs)))

    @property
    def reads(self) -> set[int]:
        return set(map(block_of, self.operands))

    @property
    def writes(self) -> set[int]:
        return {*map(block_of, self.made), *self.changed}


def copy_kernel(target: torch.Tensor, value: torch.Tensor) -> Kernel:
    return Kernel(torch.ops.aten.clone.default, (value,), {}, (target,))


class _Collector(TorchDispatchMode):
    """A list of the kernels that run. It keeps every tensor alive, so none share memory by chance, and skips views."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch's compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _UNREPEATABLE & set(op.tags):
            raise NotCompilable(f"{op} cannot be repeated")
        if op is torch.ops.aten.lift_fresh.default:  # a literal, which may be changed in place later
            op = torch.ops.aten.clone.default
        kwargs = kwargs or {}
        parameters = op._schema.arguments
        result = op(*args, **kwargs)
        names = [parameter.name for parameter in parameters]
        given = dict(zip(names, args, strict=False)) | kwargs
        written = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
        known = set(map(block_of, tensors_in(given)))
        changed = frozenset(map(block_of, tensors_in(written)))
        made = tuple(tensor for tensor in tensors_in(result) if block_of(tensor) not in known)
        if made or changed:
            self.kernels.append(Kernel(op, args, kwargs, made, changed))
        return result


def is_compiling() -> bool:
    return isinstance(_get_current_dispatch_mode(), _Collector)


def kernels_of(fn: Callable[[], Any], inputs: Sequence[torch.Tensor]) -> tuple[list[Kernel], Any]:
    """Run `fn`. Returns the kernels that compute its result from `inputs`, and the result."""
    with _Collector() as collector:
        returned = fn()
    kernels = _drop_unused(collector.kernels, wanted=set(map(block_of, tensors_in(returned))))
    kernels = _fold_constants(kernels, varying=set(map(block_of, inputs)))
    return kernels, returned


def _drop_unused(kernels: list[Kernel], wanted: set[int]) -> list[Kernel]:
    kept = []
    for kernel in reversed(kernels):
        if kernel.writes & wanted:
            kept.append(kernel)
            wanted |= kernel.reads
    return kept[::-1]


def _fold_constants(kernels: list[Kernel], varying: set[int]) -> list[Kernel]:
    """Drop kernels whose results are constant. A constant that is later changed in place is restored on each run."""
    changed = {block for kernel in kernels for block in kernel.changed}
    kept = []
    for kernel in kernels:
        if kernel.changed or kernel.reads & varying:
            kept.append(kernel)
        elif not kernel.writes & changed:
            continue
        elif "empty" in kernel.name:
            kept.append(replace(kernel, op=torch.ops.aten.empty.memory_format, args=(), kwargs={}))
        else:
            constants = tensors_in(kernel.op(*kernel.args, **kernel.kwargs))
            kept += map(copy_kernel, kernel.made, constants)
        varying |= kernel.writes
    return kept
