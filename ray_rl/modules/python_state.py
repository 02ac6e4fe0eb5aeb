"""The Python values that a user's code can read, which a compiled gradient step takes for constants."""

import inspect
import math
import sys
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

# Beyond these, only an object's identity or length is compared.
_DEEPEST = 4
_MOST_ITEMS = 1000


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "ray_rl"


@cache
def _is_users(module: str | None) -> bool:
    """Whether a module of this name is neither ray_rl's, the standard library's nor an installed package's."""
    package, _, _ = str(module).partition(".")
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not (package == "ray_rl" or package in sys.stdlib_module_names or is_installed)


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
    """Takes an algorithm's settings out of its attributes.

    One of ray_rl's counts only if it is read, since `gamma` may follow the task, and an env or a callback may change.
    """
    if not isinstance(attributes.get("settings"), BaseModel):
        return {}
    settings = attributes.pop("settings")
    ours = {name for cls in type(settings).__mro__ if is_ours(cls) for name in getattr(cls, "model_fields", ())}
    unread = ours.difference(*(_names(method.__code__) for method in methods))
    return {name: value for name, value in settings if name not in unread}


def _read_by(function: FunctionType, seen: set[FunctionType]) -> dict[str, Any]:
    """The globals and closure variables that a function reads, with those that the user's helpers read."""
    seen.add(function)
    names = _names(function.__code__)
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    if function.__closure__:
        values |= inspect.getclosurevars(function).nonlocals
        values.pop("__class__", None)  # for `super()`
    for name, value in list(values.items()):
        if isinstance(value, ModuleType):
            values |= {f"{name}.{each}": vars(value)[each] for each in names if each in vars(value)}
    helpers = [value for value in values.values() if isinstance(value, FunctionType)]
    for helper in helpers:
        if helper in seen:
            continue
        if helper.__module__ == function.__module__:
            values |= _read_by(helper, seen)
        elif _is_users(helper.__module__):
            values |= {f"{helper.__module__}.{name}": value for name, value in _read_by(helper, seen).items()}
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
    if isinstance(value, Mapping | list | tuple | set | deque):
        if not depth or len(value) > _MOST_ITEMS:
            return len(value)
        items = value.items() if isinstance(value, Mapping) else value
        return tuple(_digest(item, depth - 1) for item in items)
    if isinstance(value, MethodType):
        return _digest(value.__self__, depth)
    kind = value if isinstance(value, type) else type(value)
    opaque = isinstance(value, ModuleType | FunctionType) or is_ours(kind) or kind.__module__.startswith("gymnasium")
    if opaque or not depth:
        return id(value)
    if value is not kind and hasattr(kind, "tolist") and hasattr(kind, "shape"):  # a tensor
        return repr(value.tolist()) if math.prod(value.shape) <= _MOST_ITEMS else id(value)
    if _is_users(kind.__module__):
        return tuple(_digest(item, depth - 1) for item in _within(value, kind))
    if not hasattr(value, "__dict__"):
        return id(value)
    # A library's private attributes are mostly caches.
    return tuple(_digest(item, depth - 1) for name, item in vars(value).items() if not name.startswith("_"))


def _within(value: Any, kind: type) -> list[Any]:
    """Of an object or a class of the user's: its attributes and slots, its classes', and what their methods read."""
    values = [] if value is kind else list(getattr(value, "__dict__", {}).values())
    seen: set[FunctionType] = set()
    for cls in kind.__mro__:
        if not _is_users(cls.__module__):
            continue
        for name, attribute in vars(cls).items():
            if name.startswith("__") and name != "__call__":
                continue
            if method := _function_of(attribute):
                values += _read_by(method, seen).values()
            elif inspect.ismemberdescriptor(attribute):
                values.append(getattr(value, name, None))
            else:
                values.append(attribute)
    return values
