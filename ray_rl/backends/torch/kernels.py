"""The cheapest way to run a recorded kernel again, writing into preallocated memory."""

import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ray_rl.backends.torch.recording import Kernel, tensors_in

BoundKernel = Callable[[], Any]

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "add_", "sub_", "mul_", "div_")
_LARGE_PRODUCT, _NARROWEST = 1 << 24, 32  # multiplications, and the shortest side; less does not repay oneDNN's set-up


def bind(kernel: Kernel) -> list[BoundKernel]:
    """Run the kernel in its cheapest form that works. Returns that call in a list, which is empty for a no-op."""
    forms = list(_forms(kernel))
    for form in forms[:-1]:
        with suppress(TypeError, RuntimeError):  # torch refuses a form that it lacks before doing anything
            form()
            return [form]
    for form in forms[-1:]:
        form()
    return forms[-1:]


def _forms(kernel: Kernel) -> Iterator[BoundKernel]:
    name, args, kwargs, made = kernel.name, kernel.args, kernel.kwargs, kernel.made
    if name in ("clone", "_to_copy", "empty"):
        if args and made[0].data_ptr() != args[0].data_ptr():
            yield partial(made[0].copy_, args[0])
        return
    if name in _ARITHMETIC and not torch.is_tensor(args[1]) and args[0].is_floating_point():
        args = (args[0], args[0].new_tensor(args[1]), *args[2:])  # convert the number once, not on every call
    if name == "rsub":
        name, args = "sub", (args[1], args[0], *args[2:])
    elif name == "relu":
        name, args = "clamp_min", (args[0], 0.0)
    elif name == "tanh" and args[0].is_cpu:  # torch's is several times slower, unless the CPU is Intel's
        yield partial(np.tanh, args[0].numpy(), (made[0] if made else kwargs["out"]).numpy())
    elif name in ("mm", "addmm") and not kwargs and _suits_onednn(*args):
        yield partial(_onednn_product, made[0], args[-2], args[-1].T, args[0] if name == "addmm" else None)

    if len(made) <= 1:
        out = {"out": made[0]} if made else {}
        for owner in (torch, torch.Tensor, torch._C._nn):  # Python's own bindings cost less than `torch.ops`
            if hasattr(owner, name):
                yield partial(getattr(owner, name), *args, **kwargs, **out)
        if made and "grad_input" in kernel.op.overloadpacket.overloads():
            yield partial(kernel.op.overloadpacket.grad_input, *args, **kwargs, grad_input=made[0])
    yield partial(_run_and_copy, kernel) if made else partial(kernel.op, *kernel.args, **kwargs)


def _suits_onednn(*operands: torch.Tensor) -> bool:
    *bias, left, right = operands
    sides = (*left.shape, right.shape[1])
    large = left.numel() * sides[2] >= _LARGE_PRODUCT and min(sides) >= _NARROWEST
    return large and left.is_cpu and all(each.shape == sides[2:] for each in bias) and _mkl_is_narrow()


@cache
def _mkl_is_narrow() -> bool:
    """Whether this is an AMD processor with AVX-512, which torch's MKL does not use. oneDNN is then twice as fast."""
    description = platform.processor()
    with suppress(OSError):
        description += Path("/proc/cpuinfo").read_text()
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
    return wide and "AuthenticAMD" in description


def _onednn_product(target: torch.Tensor, left: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
    target.copy_(torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], ""))


def _run_and_copy(kernel: Kernel) -> None:
    for target, value in zip(kernel.made, tensors_in(kernel.op(*kernel.args, **kernel.kwargs)), strict=True):
        target.copy_(value)
