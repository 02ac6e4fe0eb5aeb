"""The cheapest way to run a kernel again, writing into preallocated memory."""

import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ray_rl.backends.torch.compiler import Kernel, tensors_in

BoundKernel = Callable[[], Any]

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "add_", "sub_", "mul_", "div_")
_LARGE_PRODUCT = 1 << 23  # multiplications; fewer do not repay oneDNN's set-up
_NARROWEST = 32  # the shortest side that repays it
_FEW_COLUMNS = 16
_ONE_THREAD_PRODUCT = 1 << 18  # beyond so many multiplications, NumPy's threads would fight torch's
_LARGE_TANH = 4096  # entries
_SMALL_ARRAY = 4096  # entries
# These are cheaper to call than torch's.
_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}


def bind(kernel: Kernel, one_thread: bool) -> list[BoundKernel]:
    """Run the kernel in its cheapest form that works. Returns that call in a list, which is empty for a no-op.

    `one_thread` promises that torch and NumPy will both be limited to one thread whenever it is called.
    """
    forms = list(_forms(kernel, one_thread))
    if not forms:
        return []
    *faster, safe = forms
    for form in faster:
        with suppress(TypeError, RuntimeError):  # torch refuses a form that it lacks before doing anything
            form()
            return [form]
    safe()
    return [safe]


def _forms(kernel: Kernel, one_thread: bool) -> Iterator[BoundKernel]:
    name = kernel.name
    args = kernel.args
    kwargs = kernel.kwargs
    made = kernel.made
    if name in ("clone", "_to_copy", "empty"):
        if args and made[0].data_ptr() != args[0].data_ptr():
            yield partial(made[0].copy_, args[0])
        return
    if name in _ARITHMETIC and not torch.is_tensor(args[1]) and args[0].is_floating_point():
        args = (args[0], args[0].new_tensor(args[1]), *args[2:])  # convert the number once, not on every call
    if name == "rsub":
        name = "sub"
        args = (args[1], args[0], *args[2:])
    elif name == "relu":
        name = "clamp_min"
        args = (args[0], 0.0)
    if all(each.is_cpu and each.dtype == torch.float32 for each in (*kernel.operands, *made)):
        yield from _cpu_forms(name, args, kwargs, made, one_thread)

    if len(made) <= 1:
        out = {"out": made[0]} if made else {}
        for owner in (torch, torch.Tensor, torch._C._nn):  # Python's own bindings cost less than `torch.ops`
            if hasattr(owner, name):
                yield partial(getattr(owner, name), *args, **kwargs, **out)
        if made and "grad_input" in kernel.op.overloadpacket.overloads():
            yield partial(kernel.op.overloadpacket.grad_input, *args, **kwargs, grad_input=made[0])
    if made:
        yield partial(_run_and_copy, kernel)
    else:
        yield partial(kernel.op, *kernel.args, **kwargs)


def _cpu_forms(
    name: str, args: Any, kwargs: dict[str, Any], made: tuple[torch.Tensor, ...], one_thread: bool
) -> Iterator[BoundKernel]:
    """Faster equals of torch's float32 kernels. They are chosen by shape and not by timing, so that runs repeat."""
    if kwargs.keys() - {"out"} or not all(map(torch.is_tensor, args)):
        return
    target = made[0] if made else kwargs.get("out", args[0])
    if name == "tanh":  # torch's is several times slower, unless the CPU is Intel's
        if target.numel() >= _LARGE_TANH and torch.backends.cpu.get_cpu_capability() == "AVX2":
            yield partial(_tanh_by_sigmoid, args[0], target, target.new_tensor(-1.0))
        yield partial(np.tanh, args[0].numpy(), target.numpy())
    elif name.removesuffix("_") in _UFUNCS and target.numel() <= _SMALL_ARRAY and target.is_contiguous():
        if all(each.is_contiguous() and each.numel() in (1, target.numel()) for each in args):
            arrays = [each.numpy() for each in (*args, target)]
            yield partial(_UFUNCS[name.removesuffix("_")], *arrays)
    elif name in ("mm", "addmm", "addmm_"):
        left, right = args[-2:]
        bias = None if name == "mm" else args[0]
        yield from _product_forms(target, left, right, bias, one_thread)


def _tanh_by_sigmoid(x: torch.Tensor, target: torch.Tensor, minus_one: torch.Tensor) -> None:
    """`2 sigmoid(2x) - 1`, which is right to 2e-7. Without AVX-512 it takes half the time of NumPy's `tanh`."""
    torch.add(x, x, out=target)
    target.sigmoid_()
    torch.add(minus_one, target, alpha=2, out=target)


def _product_forms(
    target: torch.Tensor, left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None, one_thread: bool
) -> Iterator[BoundKernel]:
    """Ways to write `left @ right + bias`. A `bias` that is the target itself is added to in place.

    torch's MKL takes up to five times as long as NumPy over a result with few columns. On AMD's processors it also
    leaves AVX-512 unused, so that oneDNN and NumPy are twice as fast.
    """
    rows, inner = left.shape
    columns = right.shape[1]
    work = rows * inner * columns
    shortest = min(rows, inner, columns)

    large = work >= _LARGE_PRODUCT and shortest >= _NARROWEST
    bias_fits = bias is None or bias.shape == (columns,)
    if large and bias_fits and _is_amd() and _onednn_is_wide():
        yield partial(_onednn_product, target, left, right.T, bias)

    narrow = 1 < columns <= _FEW_COLUMNS < inner and work <= _ONE_THREAD_PRODUCT  # as in a policy's head
    fits_blas = shortest > 1 and all(map(_fits_blas, (target, left, right)))
    if narrow or (one_thread and fits_blas and _is_amd()):
        arrays = target.numpy(), left.numpy(), right.numpy()
        if bias is None:
            yield partial(_numpy_product, *arrays, None)
        elif bias.is_set_to(target):
            yield partial(_add_numpy_product, *arrays)
        else:
            yield partial(_numpy_product, *arrays, bias.numpy())


def _fits_blas(matrix: torch.Tensor) -> bool:
    """NumPy multiplies any other layout in a slow loop of its own."""
    return matrix.is_contiguous() or matrix.T.is_contiguous()


def _numpy_product(target: np.ndarray, left: np.ndarray, right: np.ndarray, bias: np.ndarray | None) -> None:
    np.matmul(left, right, target)
    if bias is not None:
        target += bias


def _add_numpy_product(target: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    target += left @ right


@cache
def _is_amd() -> bool:
    description = platform.processor()
    with suppress(OSError):
        description += Path("/proc/cpuinfo").read_text()
    return "AuthenticAMD" in description


def _onednn_is_wide() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


def _onednn_product(target: torch.Tensor, left: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
    if bias is not None:
        bias = bias.contiguous()  # oneDNN ignores its strides
    target.copy_(torch.ops.mkldnn._linear_pointwise(left, weight, bias, "none", [], ""))


def _run_and_copy(kernel: Kernel) -> None:
    returned = kernel.op(*kernel.args, **kernel.kwargs)
    for target, value in zip(kernel.made, tensors_in(returned), strict=True):
        target.copy_(value)
