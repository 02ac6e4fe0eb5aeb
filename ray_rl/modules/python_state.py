"""The Python values that a user's code can read, which a compiled gradient step takes for constants."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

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
        methods = [function for function in map(_function_of, attributes.values()) if function]
        scopes = [attributes, _settings_of(attributes, methods)]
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


def _function_of(attribute: Any) -> FunctionType | None:
    """Of a method of any kind, or of a property."""
    if isinstance(attribute, property):
        attribute = attribute.fget
    elif isinstance(attribute, staticmethod | classmethod):
        attribute = attribute.__func__
    return attribute if isinstance(attribute, FunctionType) else None


def _settings_of(attributes: dict[str, Any], methods: list[FunctionType]) -> dict[str, Any]:
    """Takes an algorithm's settings out of its attributes. Its `gamma` may follow the task, and counts only if read."""
    if not isinstance(attributes.get("settings"), BaseModel):
        return {}
    settings = dict(attributes.pop("settings"))
    if not any("gamma" in _names(method.__code__) for method in methods):
        settings.pop("gamma", None)
    return settings


def _read_by(function: FunctionType, seen: set[FunctionType]) -> dict[str, Any]:
    """The globals and closure variables that a function reads, with those that the helpers in its own module read."""
    seen.add(function)
    names = _names(function.__code__)
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    if function.__closure__:
        values |= inspect.getclosurevars(function).nonlocals
    for name, value in list(values.items()):
        if isinstance(value, ModuleType):
            values |= {f"{name}.{each}": vars(value)[each] for each in names if each in vars(value)}
    helpers = [value for value in values.values() if isinstance(value, FunctionType)]
    for helper in helpers:
        if helper not in seen and helper.__module__ == function.__module__:
            values |= _read_by(helper, seen)
    return values


@cache
def _names(code: CodeType) -> frozenset[str]:
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(code.co_names).union(*inner)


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
