"""Acting passes that are recorded as a list of NumPy calls on fixed arrays.

A small network's pass spends more time in the Python around its arithmetic than in the arithmetic. A recording makes
the same calls without that Python, so its numbers are the same to the last bit.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ray_rl.backends.base import Backend, Inference
from ray_rl.core import Tree, tree

_CALLS_BEFORE_RECORDING = 8  # of one size of batch; sizes that seldom come are not worth it
_MAX_BYTES = 1 << 22  # of all recordings' arrays. A pass that needs more is bound by its arithmetic


class DirectInference(Inference):
    def __call__(self, *arrays: Tree) -> Tree:
        return self._fn(self._weights, *arrays)


class RecordedInference(DirectInference):
    def __init__(self, ops: Backend, fn: Callable[..., Tree]) -> None:
        super().__init__(ops, fn)
        self.programs: dict[int, _Program] = {}  # by the size of the batch
        self._calls, self._bytes = Counter[int](), 0
        self._shapes: Tree = None

    def load(self, weights: Tree) -> None:
        """The recordings read the weights from fixed memory, so new ones are written over the old."""
        if (shapes := tree.apply(np.shape, weights)) == self._shapes:
            tree.assign(self._weights, ..., weights)
        else:
            self._weights = tree.apply(lambda x: np.array(self._ops.asarray(x)), weights)
            self._shapes, self.programs, self._calls, self._bytes = shapes, {}, Counter(), 0

    def __call__(self, *arrays: Tree) -> Tree:
        leaves = tree.leaves(arrays)
        if program := self.programs.get(size := len(leaves[0])):
            return program.run(leaves)
        self._calls[size] += 1
        if self._calls[size] == _CALLS_BEFORE_RECORDING:
            with suppress(TypeError, AttributeError):  # it does something that `_Traced` lacks
                program = _Program(self._fn, self._weights, arrays)
                if self._bytes + program.bytes <= _MAX_BYTES:
                    self.programs[size], self._bytes = program, self._bytes + program.bytes
        return super().__call__(*arrays)


class _Program:
    def __init__(self, fn: Callable[..., Tree], weights: Tree, example: Tree) -> None:
        self._calls: list[Callable[[], object]] = []
        self._inputs, self.bytes = [np.array(leaf) for leaf in tree.leaves(example)], 0
        arguments = weights, *tree.from_leaves(example, self._inputs)
        self._outputs = _plain(fn(*tree.apply(partial(_Traced, self), arguments)))

    def run(self, leaves: list[np.ndarray]) -> Tree:
        for own, leaf in zip(self._inputs, leaves, strict=True):
            own[...] = leaf
        for call in self._calls:
            call()
        return tree.apply(np.array, self._outputs)

    def record(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> "_Traced":
        args, kwargs = _plain((args, kwargs))
        result = fn(*args, **kwargs)
        if "out" in kwargs:
            self._calls.append(partial(fn, *args, **kwargs))
        elif isinstance(fn, np.ufunc):
            self._calls.append(partial(fn, *args, out=result, **kwargs))
        elif isinstance(args[0], np.ndarray) and np.may_share_memory(result, args[0]):
            return _Traced(self, result)  # a view needs no call
        else:
            self._calls.append(lambda: np.copyto(result, fn(*args, **kwargs)))
        self.bytes += result.nbytes
        return _Traced(self, result)


def _method(name: str) -> Callable[..., "_Traced"]:
    return lambda self, *args, **kwargs: self.program.record(getattr(np.ndarray, name), self, *args, **kwargs)


class _Traced(NDArrayOperatorsMixin):
    """An array that tells its program of each call. It has only what the built-in networks use, and anything else
    fails, so no call can escape the recording."""

    def __init__(self, program: _Program, array: np.ndarray) -> None:
        self.program, self.array = program, array
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a traced array has no fixed values")

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> "_Traced":
        return self.program.record(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, fn: Any, types: Any, args: Any, kwargs: Any) -> "_Traced":
        return self.program.record(fn, *args, **kwargs)

    __getitem__, argmax, astype = map(_method, ("__getitem__", "argmax", "astype"))
    max, reshape, sum, transpose = map(_method, ("max", "reshape", "sum", "transpose"))


def _plain(values: Tree) -> Tree:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, list):
            return list(map(plain, leaf))
        return leaf.array if isinstance(leaf, _Traced) else leaf

    return tree.apply(plain, values)
