"""What callbacks are given in place of an env that is in another process."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from ray_rl.core import attributes
from ray_rl.envs.concurrent.host import Work
from ray_rl.envs.protocol import Envs

Find = Callable[[Envs], Any]  # in the env's process, the object


class Remote:
    """An env, or any object in it. Reading, assigning and calling all happen in the env's process.

    An attribute that is plain data comes as a copy that cannot be changed, since the env would not see the change.
    """

    _ask: Callable[[Work], Any]
    _find: Find

    def __init__(self, ask: Callable[[Work], Any], find: Find) -> None:
        vars(self).update(_ask=ask, _find=find)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._inner(_Then(self._find, operator.attrgetter(name)))

    def __getitem__(self, key: Any) -> Any:
        return self._inner(_Then(self._find, operator.itemgetter(key)))

    def __setattr__(self, name: str, value: Any) -> None:
        self._do(operator.methodcaller("__setattr__", name, value))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._do(operator.methodcaller("__setitem__", key, value))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._do(partial(_call, arguments, keywords))

    def __len__(self) -> int:
        return self._do(len)

    def __bool__(self) -> bool:
        return self._do(bool)

    def __iter__(self) -> Any:
        return iter(self._do(list))

    def __repr__(self) -> str:
        return self._do(repr)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of it is a copy of the object."""
        return _same, (self._do(_same),)

    def get_wrapper_attr(self, name: str) -> Any:
        """Gymnasium's way to reach through wrappers. It may give a method, which must run on the env and not a copy."""
        return self._inner(_Then(self._find, operator.methodcaller("get_wrapper_attr", name)))

    def _do(self, function: Callable[[Any], Any]) -> Any:
        return self._ask(partial(_found, _Then(self._find, function)))

    def _inner(self, find: Find) -> Any:
        copies = self._ask(partial(_copy_if_plain, find))
        return _frozen(copies[0]) if copies else Remote(self._ask, find)


@dataclass(frozen=True)
class _Then:
    find: Find
    function: Callable[[Any], Any]

    def __call__(self, envs: Envs) -> Any:
        return self.function(self.find(envs))


def _found(find: Find, envs: Envs, _: int) -> Any:
    return find(envs)


def _copy_if_plain(find: Find, envs: Envs, _: int) -> list[Any]:
    value = find(envs)
    return [value] if isinstance(value, Space | np.ndarray | np.generic) or attributes.is_plain(value) else []


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    if type(value) is dict:
        return MappingProxyType({key: _frozen(inner) for key, inner in value.items()})
    if type(value) in (list, tuple):
        return tuple(map(_frozen, value))
    return frozenset(value) if type(value) is set else value


def _call(arguments: tuple[Any, ...], keywords: dict[str, Any], function: Callable[..., Any]) -> Any:
    return function(*arguments, **keywords)


def _same(value: Any) -> Any:
    return value
