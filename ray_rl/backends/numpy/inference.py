"""Acting passes that are compiled to a list of NumPy calls on fixed arrays.

A small network's pass spends more time in the Python around its arithmetic than in the arithmetic. A program makes
the same calls without that Python, so its numbers are the same to the last bit.
"""

import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ray_rl.backends.base import Backend, Inference
from ray_rl.core import Tree, tree

_CALLS_BEFORE_COMPILING = 8  # of one size of batch; sizes that seldom come are not worth it
_MAX_BYTES = 1 << 22  # of all programs' arrays. A pass that needs more is bound by its arithmetic


class DirectInference(Inference):
    def __call__(self, *arrays: Tree) -> Tree:
        return self._fn(self._weights, *arrays)


class CompiledInference(DirectInference):
    """Several threads may call it. While one is using the programs' arrays, the others make the plain pass."""

    def __init__(self, ops: Backend, fn: Callable[..., Tree]) -> None:
        super().__init__(ops, fn)
        self.programs: dict[int, _Program] = {}  # by the size of the batch
        self._calls = Counter[int]()
        self._bytes = 0
        self._shapes: Tree = None
        self._in_use = threading.Lock()

    def load(self, weights: Tree) -> None:
        """The programs read the weights from fixed memory, so new ones are written over the old."""
        shapes = tree.apply(np.shape, weights)
        if shapes == self._shapes:
            tree.assign(self._weights, ..., weights)
        else:
            self._weights = tree.apply(lambda x: np.array(self._ops.asarray(x)), weights)
            self._shapes = shapes
            self.programs = {}
            self._calls = Counter()
            self._bytes = 0

    def __call__(self, *arrays: Tree) -> Tree:
        if not self._in_use.acquire(blocking=False):
            return super().__call__(*arrays)
        try:
            return self._by_program(arrays)
        finally:
            self._in_use.release()

    def _by_program(self, arrays: Tree) -> Tree:
        leaves = tree.leaves(arrays)
        size = len(leaves[0])
        if program := self.programs.get(size):
            return program.run(leaves)
        self._calls[size] += 1
        if self._calls[size] == _CALLS_BEFORE_COMPILING:
            self._compile(size, arrays)
        return super().__call__(*arrays)

    def _compile(self, size: int, example: Tree) -> None:
        try:
            program = _Program(self._fn, self._weights, example)
        except (TypeError, AttributeError):  # the pass does something that `_StandIn` lacks
            return
        if self._bytes + program.bytes <= _MAX_BYTES:
            self.programs[size] = program
            self._bytes += program.bytes


class _Program:
    def __init__(self, fn: Callable[..., Tree], weights: Tree, example: Tree) -> None:
        self._calls: list[Callable[[], object]] = []
        self._inputs = [np.array(leaf) for leaf in tree.leaves(example)]
        self.bytes = 0
        arguments = weights, *tree.from_leaves(example, self._inputs)
        stand_ins = tree.apply(partial(_StandIn, self), arguments)
        self._outputs = _plain(fn(*stand_ins))

    def run(self, leaves: list[np.ndarray]) -> Tree:
        for own, leaf in zip(self._inputs, leaves, strict=True):
            own[...] = leaf
        for call in self._calls:
            call()
        return tree.apply(np.array, self._outputs)

    def add_call(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> "_StandIn":
        """Make the call, and add one to the program that writes the same result's memory again."""
        args, kwargs = _plain((args, kwargs))
        result = fn(*args, **kwargs)
        if isinstance(fn, np.ufunc) and result.dtype == np.float32:  # convert each number once, not on every call
            args = tuple(np.array(each, np.float32) if type(each) in (int, float) else each for each in args)
        if "out" in kwargs:
            self._calls.append(partial(fn, *args, **kwargs))
        elif isinstance(fn, np.ufunc):
            self._calls.append(partial(fn, *args, out=result, **kwargs))
        elif isinstance(args[0], np.ndarray) and np.may_share_memory(result, args[0]):
            return _StandIn(self, result)  # a view needs no call
        else:
            self._calls.append(lambda: np.copyto(result, fn(*args, **kwargs)))
        self.bytes += result.nbytes
        return _StandIn(self, result)


def _method(name: str) -> Callable[..., "_StandIn"]:
    def method(self: "_StandIn", *args: Any, **kwargs: Any) -> "_StandIn":
        return self.program.add_call(getattr(np.ndarray, name), self, *args, **kwargs)

    return method


class _StandIn(NDArrayOperatorsMixin):
    """An array that tells its program of each call. It has only what the built-in networks use, and anything else
    fails, so no call can escape the program."""

    def __init__(self, program: _Program, array: np.ndarray) -> None:
        self.program = program
        self.array = array
        self.shape = array.shape
        self.ndim = array.ndim
        self.dtype = array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a stand-in for an array has no fixed values")

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> "_StandIn":
        fn = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.program.add_call(fn, *args, **kwargs)

    def __array_function__(self, fn: Any, types: Any, args: Any, kwargs: Any) -> "_StandIn":
        return self.program.add_call(fn, *args, **kwargs)

    __getitem__ = _method("__getitem__")
    argmax = _method("argmax")
    astype = _method("astype")
    max = _method("max")
    reshape = _method("reshape")
    sum = _method("sum")
    transpose = _method("transpose")


def _plain(values: Tree) -> Tree:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, list):
            return list(map(plain, leaf))
        return leaf.array if isinstance(leaf, _StandIn) else leaf

    return tree.apply(plain, values)
