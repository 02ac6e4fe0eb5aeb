"""Declared shapes and types, and their checks."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ray_rl.core.errors import SpecError

_checking = ContextVar("checking", default=True)


class Spec:
    """The shape and type of an array: `Spec("b hidden", hidden=64)`.

    A dimension is a name or a number. A name without a size may be anything, but must be the same wherever it
    appears in one call.
    """

    def __init__(self, dims: str, dtype: str = "float32", **sizes: int) -> None:
        self.dims = dims.replace(",", " ").split()
        self.dtype = np.dtype(dtype).name
        if stray := sizes.keys() - set(self.dims):
            raise SpecError(f"Spec({dims!r}) has no dimension named {min(stray)!r}.")
        self.sizes = {name: int(name) for name in self.dims if name.isdigit()} | {k: int(v) for k, v in sizes.items()}

    def __repr__(self) -> str:
        return self.describe({})

    def describe(self, bound: Mapping[str, int]) -> str:
        sizes = {**bound, **self.sizes}
        dims = [f"{name}={sizes[name]}" if name in sizes and not name.isdigit() else name for name in self.dims]
        return f"{self.dtype} [{', '.join(dims)}]"

    def check(self, array: Any, what: str, bound: dict[str, int]) -> None:
        """Raise unless `array` fits. The sizes found for open dimensions are added to `bound`."""
        if not hasattr(array, "shape"):
            raise SpecError(f"{what} should be {self.describe(bound)} but is {_kind(array)}.")
        shape, dtype = [int(n) for n in array.shape], _dtype_name(array)
        found = dict(bound)
        fits = len(shape) == len(self.dims) and all(
            size == (self.sizes[name] if name in self.sizes else found.setdefault(name, size))
            for name, size in zip(self.dims, shape, strict=True)
        )
        if not fits or dtype != self.dtype:
            raise SpecError(f"{what} should be {self.describe(bound)} but is {dtype} {shape}.")
        bound.update(found)


class _Everything(set[Hashable]):
    def __contains__(self, _: object) -> bool:
        return True


@contextmanager
def unchecked() -> Iterator[None]:
    """Checkers made in here check nothing. A symbolic size would be fixed by being looked at."""
    token = _checking.set(False)
    try:
        yield
    finally:
        _checking.reset(token)


class Checker:
    """Checks one part's inputs, state and outputs, each once for every distinct set of shapes and types.

    What a user's code returns is looked at in every call. All else follows from that and the batch's size, so a
    `stable` checker need not even look in a call that is `verified` for.
    """

    def __init__(self, part: str, *, stable: bool = False) -> None:
        self._part, self.stable = part, stable
        self._passed: set[Any] = set()
        self.verified: set[Hashable] = set() if _checking.get() else _Everything()

    def mark_verified(self, call: Hashable) -> None:
        """All of this call's checks have passed."""
        if self.stable and not isinstance(self.verified, _Everything):
            self.verified.add(call)

    def check(self, role: str, specs: Any, values: Any, **sizes: int) -> None:
        """`specs` and `values` are matching trees; `sizes` fixes named dimensions, such as the batch's."""
        if isinstance(self.verified, _Everything):
            return
        signature = (role, _signature(values), *sizes.values())
        if signature not in self._passed:
            _check(specs, values, f"{self._part} {role}", dict(sizes))
            self._passed.add(signature)


def _check(specs: Any, values: Any, what: str, bound: dict[str, int], path: str = "") -> None:
    where = f"{what} {path!r}" if path else what
    if isinstance(specs, Spec):
        specs.check(values, where, bound)
        return
    if not isinstance(values, dict):
        raise SpecError(f"{where} should be a dict with {list(specs)} but is {_kind(values)}.")
    if specs.keys() != values.keys():
        raise SpecError(f"{where} should have the keys {list(specs)} but has {list(values)}.")
    for key, spec in specs.items():
        _check(spec, values[key], what, bound, f"{path}/{key}" if path else key)


def _signature(values: Any) -> Any:
    if isinstance(values, dict):
        return (*values, *map(_signature, values.values()))
    return (tuple(values.shape), values.dtype) if hasattr(values, "shape") else type(values)


def _dtype_name(array: Any) -> str:
    return getattr(array.dtype, "name", None) or str(array.dtype).removeprefix("torch.")


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
