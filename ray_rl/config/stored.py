"""Settings as JSON, for checkpoints and run folders.

What JSON cannot hold is tagged: `{"$tuple": [...]}`. An importable object is stored by name and anything else, such as
a lambda, as a placeholder. Reading never imports anything unless the caller trusts the file.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ray_rl.config import code
from ray_rl.config.spaces import STORABLE, space_from_json, space_to_json
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

# A string in one of these settings is imported when it reads "module:name".
_NAMES_CODE = {"algorithm", "callbacks", "env", "tokenizer", "core", "rl_module", "policy_mapping_fn"}
# These are passed on to the user's code as they are, whatever their keys are called.
_OPAQUE = {"env_config", "tokenizer_config", "rl_module_config"}
_LARGEST_ARRAY = 10_000  # entries; a larger one is data, not a setting, and is a placeholder


@dataclass(frozen=True)
class _Absent:
    """Stands for an object until the caller gives it again or allows its import."""

    name: str
    importable: bool


def to_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, STORABLE):
        try:
            return {"$space": space_to_json(value)}
        except TypeError:
            return {"$missing": code.label(value)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: to_json(item) for key, item in value.items()}
        return {"$items": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if type(value) in (list, tuple, set):
        items = [to_json(item) for item in value]
        return items if isinstance(value, list) else {f"${type(value).__name__}": items}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _LARGEST_ARRAY:
        return {"$array": [str(value.dtype), to_json(value.tolist())]}
    if isinstance(value, os.PathLike):
        return {"$path": os.fspath(value)}
    name = code.name_of(value)
    return {"$import": name} if name else {"$missing": code.label(value)}


def from_json(stored: Mapping[str, Any], changes: Mapping[str, Any], *, trust_code: bool) -> dict[str, Any]:
    """The stored settings with `changes` laid over them. Names every setting that must be given again."""
    absent: dict[str, _Absent] = {}

    def fill(value: Any, setting: str) -> Any:
        if isinstance(value, _Absent):
            if value.importable and trust_code:
                return code.resolve(value.name, setting)
            absent[setting] = value
        elif isinstance(value, dict):
            return {key: fill(item, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
        elif type(value) in (list, tuple, set):
            return type(value)(fill(item, setting) for item in value)
        return value

    config = fill(tree.merge(_decode(dict(stored), guard=not trust_code), changes), "")
    if absent:
        listed = ", ".join(f"{setting} ({value.name})" for setting, value in absent.items())
        importable = [setting for setting, value in absent.items() if value.importable]
        offer = f", or allow the import of {', '.join(importable)} with trust_code=True (--trust-code)"
        raise ConfigError(
            f"a checkpoint holds no code or large objects, and these settings were such: {listed}. "
            f"Give them again, as keywords or as key=value{offer if importable else ''}."
        )
    return config


def is_available(stored: Any, *, trust_code: bool) -> bool:
    """Whether a stored setting that may be code can be had without being given again."""
    value = _decode(stored, guard=True, key="core")
    return not isinstance(value, _Absent) or (value.importable and trust_code)


def _decode(data: Any, *, guard: bool, key: str = "", parent: str = "") -> Any:
    """`guard` holds back the strings that would be imported later."""
    if isinstance(data, str) and guard and key in _NAMES_CODE and ":" in data:
        return _Absent(data, importable=True)
    if isinstance(data, list):
        return [_decode(item, guard=guard) for item in data]
    if not isinstance(data, dict):
        return data
    guard = guard and (key not in _OPAQUE or parent == "policies")  # a policy may have any name
    content: Any
    tag, content = next(iter(data.items()), ("", data))
    match tag:
        case "$float":
            return float(content)
        case "$space":
            return space_from_json(content)
        case "$items":
            return {
                _decode(name, guard=guard): _decode(item, guard=guard, key=str(name), parent=key)
                for name, item in content
            }
        case "$tuple":
            return tuple(_decode(content, guard=guard))
        case "$set":
            return set(_decode(content, guard=guard))
        case "$array":
            return np.array(_decode(content[1], guard=False), np.dtype(content[0]).base.type)
        case "$path":
            return Path(content)
        case "$import" | "$missing":
            return _Absent(content, importable=tag == "$import")
    return {name: _decode(item, guard=guard, key=name, parent=key) for name, item in data.items()}
