"""The backend that only acts: no gradients, no framework to import, and the least overhead for each call."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ray_rl.backends.base import Array, Backend, Inference, same_padding, single_precision
from ray_rl.backends.numpy.inference import CompiledInference, DirectInference
from ray_rl.backends.numpy.threads import ThreadLimit
from ray_rl.core import Tree, tree


def _sigmoid(x: Array) -> Array:
    """The sigmoid by way of tanh, which cannot overflow, unlike `1 / (1 + exp(-x))`."""
    y = np.tanh(0.5 * x)
    y *= 0.5
    y += 0.5
    return y


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def windows_of(images: Array, size: tuple[int, int], stride: tuple[int, int], same: bool) -> Array:
    """What a convolution sees: a view that is `[n, rows, columns, *size, channels]`."""
    if same:
        images = np.pad(images, [(0, 0), *same_padding(images.shape[1:3], size, stride), (0, 0)])
    images = np.ascontiguousarray(images)  # the patches of a channels-first image would be gathered a number at a time
    windows = sliding_window_view(images, size, axis=(1, 2))[:, :: stride[0], :: stride[1]]
    return windows.transpose(0, 1, 2, 4, 5, 3)


class NumpyBackend(Backend):
    name = "numpy"

    abs = staticmethod(np.abs)
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    sqrt = staticmethod(np.sqrt)
    tanh = staticmethod(np.tanh)
    sigmoid = staticmethod(_sigmoid)
    relu = staticmethod(lambda x: np.maximum(x, 0))
    softplus = staticmethod(lambda x: np.logaddexp(x, 0))
    maximum = staticmethod(np.maximum)
    minimum = staticmethod(np.minimum)
    where = staticmethod(np.where)
    clip = staticmethod(np.clip)
    zeros_like = staticmethod(np.zeros_like)
    stop_gradient = staticmethod(lambda x: x)
    to_float = staticmethod(lambda x: x.astype(np.float32, copy=False))
    reshape = staticmethod(lambda x, shape: x.reshape(shape))
    transpose = staticmethod(np.transpose)
    argmax = staticmethod(lambda x: x.argmax(-1))
    log_softmax = staticmethod(_log_softmax)
    to_numpy = staticmethod(lambda x: x)

    def asarray(self, value: np.ndarray) -> Array:
        return single_precision(value)

    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        return np.concatenate(arrays, axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return np.stack(arrays, axis)

    def split(self, x: Array, sizes: Sequence[int], axis: int = -1) -> Sequence[Array]:
        before = (slice(None),) * (axis % x.ndim)
        parts = []
        start = 0
        for size in sizes:
            parts.append(x[(*before, slice(start, start + size))])
            start += size
        return parts

    def one_hot(self, indices: Array, size: int) -> Array:
        return (indices[..., None] == np.arange(size)).astype(np.float32)

    def take(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, indices[..., None], -1)[..., 0]

    def columns(self, x: Array, indices: np.ndarray) -> Array:
        return np.take(x, indices, -1)

    def conv2d(self, x: Array, kernel: Array, bias: Array, stride: tuple[int, int], same: bool = False) -> Array:
        windows = windows_of(x, kernel.shape[:2], stride, same)
        patches = windows.reshape(-1, kernel[..., 0].size)
        outputs = self.dense(patches, kernel.reshape(-1, len(bias)), bias)
        return outputs.reshape(*windows.shape[:3], -1)

    def as_float32(self, arrays: Tree) -> Tree:
        # Dividing by `np.sqrt(n)` promotes to float64 in NumPy, but not in torch or TensorFlow.
        return tree.apply(lambda x: single_precision(x) if isinstance(x, np.ndarray) else x, arrays)

    def inference(self, fn: Callable[..., Tree], *, compilable: bool) -> Inference:
        if compilable:
            return CompiledInference(self, fn)
        return DirectInference(self, fn)

    def threads(self, count: int | None) -> AbstractContextManager[Any]:
        return ThreadLimit(count)
