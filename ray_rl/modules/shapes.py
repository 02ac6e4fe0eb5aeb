"""Declared shapes and types, and the checks on a user's part of a model."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ray_rl.config.code import label
from ray_rl.core.errors import ConfigError, RayRLError, SpecError, user_traceback

_checking = ContextVar("checking", default=True)
_NO_STATE = ()


class Spec:
    """The shape and type of an array: `Spec("b hidden", hidden=64)`.

    A dimension is a name or a number. A name without a size may be anything, but must be the same wherever it
    appears in one call.

    Inputs, state and outputs are checked once for each distinct set of shapes, beginning with a dry run before
    training. What your own core returns is checked on every call.
    """

    def __init__(self, dims: str, dtype: str = "float32", **sizes: int) -> None:
        self.dims = dims.replace(",", " ").split()
        self.dtype = np.dtype(dtype).name
        if stray := sizes.keys() - set(self.dims):
            raise SpecError(f"Spec({dims!r}) has no dimension named {min(stray)!r}.")
        self.sizes = {name: int(name) for name in self.dims if name.isdigit()}
        self.sizes |= {name: int(size) for name, size in sizes.items()}

    def __repr__(self) -> str:
        return self.describe({})

    def describe(self, bound: Mapping[str, int]) -> str:
        sizes = {**bound, **self.sizes}
        dims = []
        for name in self.dims:
            if name in sizes and not name.isdigit():
                dims.append(f"{name}={sizes[name]}")
            else:
                dims.append(name)
        return f"{self.dtype} [{', '.join(dims)}]"

    def check(self, array: Any, what: str, bound: dict[str, int]) -> None:
        """Raise unless `array` fits. The sizes found for open dimensions are added to `bound`."""
        if not hasattr(array, "shape"):
            raise SpecError(f"{what} should be {self.describe(bound)} but is {_kind(array)}.")
        shape = [int(n) for n in array.shape]
        dtype = getattr(array.dtype, "name", None) or str(array.dtype).removeprefix("torch.")
        found = dict(bound)
        if not self._fits(shape, found) or dtype != self.dtype:
            raise SpecError(f"{what} should be {self.describe(bound)} but is {dtype} {shape}.")
        bound.update(found)

    def _fits(self, shape: list[int], found: dict[str, int]) -> bool:
        """An open dimension that is not yet in `found` is added to it."""
        if len(shape) != len(self.dims):
            return False
        for name, size in zip(self.dims, shape, strict=True):
            expected = self.sizes[name] if name in self.sizes else found.setdefault(name, size)
            if size != expected:
                return False
        return True


@contextmanager
def unchecked() -> Iterator[None]:
    """Disable the checkers that are created in this block. Checking a symbolic size, as in export, would fix it."""
    token = _checking.set(False)
    try:
        yield
    finally:
        _checking.reset(token)


class Checker:
    """A checker of one part's inputs, state and outputs. Each distinct set of shapes and types is checked once.

    A user's code may return any shape, so its outputs are inspected on every call. The shapes of a `stable` part
    depend only on the batch size, so its caller can skip the checks for a call that `is_verified`.
    """

    def __init__(self, part: str, *, stable: bool = False) -> None:
        self._part = part
        self.stable = stable
        self._enabled = _checking.get()
        self._passed: set[Any] = set()
        self.verified: set[Hashable] = set()
        self._layouts: dict[Hashable, tuple[Any, ...]] = {}

    def is_verified(self, call: Hashable) -> bool:
        return not self._enabled or call in self.verified

    def mark_verified(self, call: Hashable, output: Any = None, state: Any = None) -> None:
        """Note that all the checks of a call, identified for example by its batch size, have passed."""
        if not self._enabled:
            return
        if self.stable:
            self.verified.add(call)
        state = state or {}
        nested = any(isinstance(entry, dict) for entry in state.values())
        if output is not None and not nested:
            entries = [(key, entry.shape, entry.dtype) for key, entry in state.items()]
            self._layouts[call] = output.shape, output.dtype, entries

    def is_as_before(self, call: Hashable, output: Any, state: Any = _NO_STATE) -> bool:
        """The quick check of a user's results, on every env step: are they laid out like those that were verified?"""
        try:
            shape, dtype, entries = self._layouts[call]
            for key, own_shape, own_dtype in entries:
                entry = state[key]
                if entry.shape != own_shape or entry.dtype is not own_dtype:
                    return False
            return output.shape == shape and output.dtype is dtype and len(state) == len(entries)
        except (LookupError, AttributeError, TypeError):
            return False

    def check(self, what: str, specs: Any, values: Any, **sizes: int) -> None:
        """`specs` and `values` are matching trees; `sizes` fixes named dimensions, such as the batch's."""
        if not self._enabled:
            return
        signature = (what, _signature(values), *sizes.values())
        if signature not in self._passed:
            _check(specs, values, f"{self._part} {what}", dict(sizes))
            self._passed.add(signature)


def as_pair(returned: Any, method: str, names: str) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise SpecError(f"{method} should return ({names}) but returned a {type(returned).__name__}.")
    return returned


@contextmanager
def users_code(part: Any, setting: str) -> Iterator[None]:
    """Turn whatever a user's part raises into an error that names the part and shows only the user's frames."""
    try:
        yield
    except RayRLError:
        raise
    except Exception as error:
        message = f"{setting}: {label(part)} failed on a trial run.\n{user_traceback(error)}"
        raise ConfigError(message, setting) from error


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


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
