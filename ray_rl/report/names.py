"""Nested settings and results as flat names, no two of which are the same."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ray_rl.config.stored import without_secrets

_HIDDEN = "(hidden)"
_TAGS_OF_ONE_VALUE = ("$import", "$missing", "$path", "$float", "$false", "$tuple", "$set")


class FlatNames:
    """`{"a": {"b": 1}, "a/b": 2}` has two values for the name `a/b`. The one that is met second becomes `a/b (2)`."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._names: dict[tuple[str, ...], str] = {}
        self._taken: set[str] = set()

    def flatten(self, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {self._name(path): value for path, value in _leaves(nested, ())}

    def _name(self, path: tuple[str, ...]) -> str:
        if path not in self._names:
            plain = self._separator.join(path)
            name = plain
            number = 1
            while name in self._taken:
                number += 1
                name = f"{plain} ({number})"
            self._names[path] = name
            self._taken.add(name)
        return self._names[path]


def readable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings for people to read: without their tags, and with a word in place of each secret."""
    return _untagged(without_secrets(settings))


def settings_as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    """Stored settings, by dotted name."""
    return {name: as_text(value) for name, value in FlatNames(".").flatten(readable(settings)).items()}


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        value = float(f"{value:.12g}")
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _leaves(nested: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(nested, Mapping):
        for key, value in nested.items():
            yield from _leaves(value, (*path, str(key)))
    else:
        yield path, nested


def _untagged(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_untagged(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "$secret" in stored:
        return _HIDDEN
    for tag in _TAGS_OF_ONE_VALUE:
        if tag in stored:
            return _untagged(stored[tag])
    return {key: _untagged(value) for key, value in stored.items()}
