"""The Python values that a user's core or tokenizer can read, which a compiled gradient step takes for constants."""

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Beyond these, only an object's identity or length is compared.
_DEEPEST = 4
_MOST_ITEMS = 1000


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "ray_rl"


def python_state(parts: Sequence[Any]) -> dict[str, Hashable]:
    """By name: the parts' attributes, their classes', and the globals and closures that their methods use."""
    found: dict[str, Hashable] = {}
    for number, part in enumerate(parts):
        attributes = _attributes(part)
        methods = [value for value in attributes.values() if isinstance(value, FunctionType)]
        scopes = [attributes]
        scopes += [_read_by(method, set()) for method in methods]
        for place, scope in enumerate(scopes):  # a global may have an attribute's name
            for name, value in scope.items():
                found[f"{number}.{place} {name}"] = _digest(value, _DEEPEST)
    return found


def _attributes(part: Any) -> dict[str, Any]:
    """Those of the part and of the user's classes."""
    ours = [cls for cls in type(part).__mro__ if is_ours(cls)]
    inherited = {name for cls in ours for name in vars(cls)}  # it caches in these
    values = {name: value for name, value in vars(part).items() if name not in inherited}
    for cls in type(part).__mro__:
        if cls not in ours and cls.__module__ not in ("abc", "builtins"):
            of_class = {name: value for name, value in vars(cls).items() if not name.startswith("__")}
            values = of_class | values
    return values


def _read_by(function: FunctionType, seen: set[FunctionType]) -> dict[str, Any]:
    """The globals and closure variables that a function reads, with those that the helpers in its own module read."""
    seen.add(function)
    values = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    if function.__closure__:
        values |= inspect.getclosurevars(function).nonlocals
    helpers = [value for value in values.values() if isinstance(value, FunctionType)]
    for helper in helpers:
        if helper not in seen and helper.__module__ == function.__module__:
            values |= _read_by(helper, seen)
    return values


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _digest(value: Any, depth: int) -> Hashable:
    if isinstance(value, float | np.generic):
        return repr(value)  # as text, NaN equals itself
    if isinstance(value, int | str | bytes | None):
        return value
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, Mapping | list | tuple | set):
        if not depth or len(value) > _MOST_ITEMS:
            return len(value)
        items = value.items() if isinstance(value, Mapping) else value
        return tuple(_digest(item, depth - 1) for item in items)
    kind = value if isinstance(value, type) else type(value)
    opaque = isinstance(value, ModuleType | FunctionType) or is_ours(kind) or kind.__module__.startswith("gymnasium")
    if opaque or not depth or not hasattr(value, "__dict__"):
        return id(value)
    return tuple(_digest(item, depth - 1) for name, item in vars(value).items() if not name.startswith("_"))
