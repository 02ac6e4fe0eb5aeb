"""Finding code by name: `package.module:name`."""

import sys
from functools import reduce
from importlib import import_module
from typing import Any

from ray_rl.core.errors import ConfigError, suggestion, summary


def resolve(value: Any, setting: str) -> Any:
    """The object that `value` names, or `value` itself if it is not a name."""
    if not isinstance(value, str):
        return value
    module_name, colon, name = value.partition(":")
    if not colon:
        raise ConfigError(f"{setting} is {value!r}; name a class as 'package.module:name'.", setting)
    module = load_module(module_name, setting)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ConfigError(
            f"{setting}: {module_name} has no {name!r}.{suggestion(name, dir(module))}", setting
        ) from None


def load_module(name: str, setting: str) -> Any:
    try:
        return import_module(name)
    except Exception as error:
        cause = "Name the module without '.py'." if name.endswith(".py") else summary(error)
        raise ConfigError(f"{setting}: cannot import {name!r}. {cause}", setting) from error


def name_of(value: Any) -> str | None:
    """The name that `resolve` would turn back into this very object, if there is one."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (module in sys.modules and isinstance(name, str)):
        return None
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found is value else None


def label(value: Any) -> str:
    """A short name for messages."""
    return value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
