"""Converts between objects and their names, `package.module:name`."""

import sys
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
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
        return attrgetter(name)(module)
    except AttributeError:
        hint = suggestion(name, dir(module))
        raise ConfigError(f"{setting}: {module_name} has no {name!r}.{hint}", setting) from None


def load_module(name: str, setting: str) -> Any:
    try:
        return import_module(name)
    except Exception as error:
        cause = "Name the module without '.py'." if name.endswith(".py") else summary(error)
        raise ConfigError(f"{setting}: cannot import {name!r}. {cause}", setting) from error


def name_of(value: Any) -> str | None:
    """The name that `resolve` would turn back into this same object, if there is one. It imports nothing."""
    with suppress(AttributeError, KeyError, TypeError):
        if attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value:
            return f"{value.__module__}:{value.__qualname__}"
    return None


def label(value: Any) -> str:
    """A short name for messages."""
    return value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
