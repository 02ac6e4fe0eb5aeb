"""The Python values that a user's core or tokenizer can read, which a recorded gradient step takes for constants."""

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_DEEPEST, _MOST_ITEMS = 4, 1000  # beyond these, only an object's identity and length are compared


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "ray_rl"


def python_state(parts: Sequence[Any]) -> dict[str, Hashable]:
    """By name: the parts' attributes, their classes', and the globals and closures that their methods use."""
    found: dict[str, Hashable] = {}
    for number, part in enumerate(parts):
        classes = [cls for cls in type(part).__mro__ if not (is_ours(cls) or cls.__module__ in ("abc", "builtins"))]
        inherited = {name for cls in type(part).__mro__ if is_ours(cls) for name in vars(cls)}  # it caches in these
        values = {name: value for name, value in vars(part).items() if name not in inherited}
        for cls in classes:
            values = {name: value for name, value in vars(cls).items() if not name.startswith("__")} | values
        scopes = [values, *(_read_by(value, set()) for value in values.values() if isinstance(value, FunctionType))]
        for place, scope in enumerate(scopes):  # a global may have an attribute's name
            found |= {f"{number}.{place} {name}": _digest(value, _DEEPEST) for name, value in scope.items()}
    return found


def _read_by(function: FunctionType, seen: set[FunctionType]) -> dict[str, Any]:
    """With what the helpers in its own module read."""
    seen.add(function)
    values = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    values |= inspect.getclosurevars(function).nonlocals if function.__closure__ else {}
    for helper in [value for value in values.values() if isinstance(value, FunctionType)]:
        values |= _read_by(helper, seen) if helper not in seen and helper.__module__ == function.__module__ else {}
    return values


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _digest(value: Any, depth: int) -> Hashable:
    if isinstance(value, float | np.generic):
        return repr(value)  # NaN equals itself so
    if isinstance(value, int | str | bytes | None):
        return value
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, Mapping | list | tuple | set):
        items = value.items() if isinstance(value, Mapping) else value
        return tuple(_digest(item, depth - 1) for item in items) if depth and len(value) <= _MOST_ITEMS else len(value)
    kind = value if isinstance(value, type) else type(value)
    opaque = isinstance(value, ModuleType | FunctionType) or is_ours(kind) or kind.__module__.startswith("gymnasium")
    if opaque or not depth or not hasattr(value, "__dict__"):
        return id(value)
    return tuple(_digest(item, depth - 1) for name, item in vars(value).items() if not name.startswith("_"))
