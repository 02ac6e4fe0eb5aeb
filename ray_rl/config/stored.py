"""Settings as JSON, for checkpoints and run folders.

A value that JSON cannot hold is tagged: `{"$tuple": [...]}`. An importable object is stored by name. A secret, and
anything else, such as a lambda, is stored as a placeholder. Decoding imports nothing. That is left to `resolver`.
"""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium import Space
from pydantic import SecretBytes, SecretStr

from ray_rl.config import code, secrets
from ray_rl.config.env_object import EnvObject
from ray_rl.config.spaces import space_from_json, space_to_json
from ray_rl.config.values import TRUTHS

# These are passed to the user's code unchanged, so no string in them is imported, whatever its key.
PASSED_THROUGH = {"env_config", "tokenizer_config", "core_config", "rl_module_config", "evaluation_scenarios"}
_USERS_DATA = {*PASSED_THROUGH, "env_wrappers"}
_CONTAINERS = ("", "$items", "$tuple", "$set")  # The tags, or the lack of one, under which values are nested.
_MAX_ARRAY_ENTRIES = 10_000  # A larger array is stored as a placeholder.


@dataclass(frozen=True)
class Placeholder:
    """Takes the place of a value that was not stored, until the caller gives it again or allows its import."""

    name: str
    kind: Literal["import", "missing", "secret"]


class FalseWord(str):
    """Text such as `no` that is false as a condition. It is stored under the tag `$false`."""

    def __bool__(self) -> bool:
        return False


def to_json(value: Any) -> Any:
    return without_known(_without_evident(_tagged(value)), secrets.values_in(value), users_data=False)


def _tagged(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, SecretStr | SecretBytes):
        return {"$secret": secrets.HIDDEN}
    if isinstance(value, FalseWord):
        return {"$false": str(value)}
    if isinstance(value, str) and not isinstance(value, Enum):  # such as the path that `Trainer.save` returns
        return str.__str__(value)
    if isinstance(value, Space):
        try:
            return {"$space": space_to_json(value)}
        except TypeError:
            return {"$missing": code.label(value)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return {"$items": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if type(value) in (list, tuple, set):
        items = [_tagged(item) for item in value]
        if isinstance(value, list):
            return items
        return {f"${type(value).__name__}": items}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MAX_ARRAY_ENTRIES:
        return {"$array": [str(value.dtype), _tagged(value.tolist())]}
    if isinstance(value, os.PathLike):
        return {"$path": os.fspath(value)}
    if isinstance(value, EnvObject):
        return {"$missing": repr(value)}
    name = code.name_of(value)
    if name:
        return {"$import": name}
    return {"$missing": secrets.hide(code.label(value))}


def without_secrets(data: Any) -> Any:
    """Stored values, with a placeholder for each secret."""
    return without_known(_without_evident(data), secrets.values_in(decode(data)), users_data=False)


def without_known(data: Any, known: Collection[str], *, users_data: bool = True) -> Any:
    """Stored values, with a placeholder for each text that has a `known` secret in it.

    A secret that is a plain word is only looked for in the values of the user's data. In ray_rl's own settings, and in
    keys, it would be a coincidence: `api_key: none`.
    """
    if not known:
        return data
    unmistakable = [secret for secret in known if not secrets.is_plain(secret)]
    tag, content = _tag_of(data)
    if isinstance(data, str) or tag in ("$path", "$secret"):
        text = str(content)
        hidden = secrets.hide_known(text, known if users_data else unmistakable)
        return data if hidden == text else {"$secret": hidden}
    if isinstance(data, list):
        return [without_known(item, known, users_data=users_data) for item in data]
    if not isinstance(data, dict) or tag not in _CONTAINERS:
        return data
    if any(secret in key for key in data for secret in unmistakable):
        return {"$secret": secrets.HIDDEN}
    return {key: without_known(item, known, users_data=users_data or key in _USERS_DATA) for key, item in data.items()}


def _without_evident(data: Any, name: Any = "") -> Any:
    """With a placeholder for each secret that its name or its form gives away. `name` is the one `data` goes by."""
    tag, content = _tag_of(data)
    if tag not in _CONTAINERS:  # a path, for one, only says where a secret is kept
        return data
    if secrets.is_secret_by_name(name, data):
        return {"$secret": secrets.HIDDEN}
    if isinstance(data, str):
        hidden = secrets.hide(data)
        return data if hidden == data else {"$secret": hidden}
    if tag == "$items":
        return {tag: [[key, _without_evident(item, secrets.name_of_entry(key, name))] for key, item in content]}
    if tag:
        return {tag: _without_evident(content, name)}
    if isinstance(data, dict):
        return {key: _without_evident(item, secrets.name_of_entry(key, name)) for key, item in data.items()}
    if isinstance(data, list):
        return [_without_evident(item, secrets.name_of_item(data, place, name)) for place, item in enumerate(data)]
    return data


def decode(data: Any) -> Any:
    """The inverse of `to_json`, with a `Placeholder` for all that was not stored as it is."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    tag, content = _tag_of(data)
    match tag:
        case "$float":
            return float(content)
        case "$false" if TRUTHS.get(str(content).lower()) is False:
            return FalseWord(content)
        case "$space":
            return space_from_json(content)
        case "$items":
            return {decode(key): decode(item) for key, item in content}
        case "$tuple":
            return tuple(decode(content))
        case "$set":
            return set(decode(content))
        case "$array" if np.dtype(content[0]).base.kind in "biuf":
            return np.array(decode(content[1]), np.dtype(content[0]).base.type)
        case "$path":
            return Path(content)
        case "$import":
            return Placeholder(str(content), "import")
        case "$missing":
            return Placeholder(str(content), "missing")
        case "$secret":
            return Placeholder(str(content), "secret")
        case "$false" | "$array":  # other text in either could name code
            raise ValueError(f"{tag} cannot hold {content!r:.60}")
    return {name: decode(item) for name, item in data.items()}


def is_whole(value: Any) -> bool:
    """Whether a decoded value has no placeholder in it."""
    if isinstance(value, dict):
        return all(map(is_whole, value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(is_whole, value))
    return not isinstance(value, Placeholder)


def _tag_of(data: Any) -> tuple[str, Any]:
    if isinstance(data, dict) and data:
        key = next(iter(data))
        if key.startswith("$"):
            return key, data[key]
    return "", data
