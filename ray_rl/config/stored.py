"""Settings as JSON, for checkpoints and run folders.

A value that JSON cannot hold is tagged: `{"$tuple": [...]}`. An importable object is stored by name and anything else,
such as a lambda, as a placeholder. Reading never imports anything unless the caller trusts the file.
"""

import logging
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, Wrapper

from ray_rl.config import code
from ray_rl.config.options import FalseWord
from ray_rl.config.spaces import space_from_json, space_to_json
from ray_rl.config.values import TRUTHS
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

logger = logging.getLogger(__name__)

# In these settings, under any of their names, a string of the form "module:name" is imported.
_CODE_SETTINGS = re.compile(
    r"algorithm|run|env|tokenizer|core|rl_module|policy_mapping_fn|scripted|callbacks\w*|on_\w+"
)
_BY_NAME = ("policies", "opponents")  # Their keys are the user's names, not settings.
# The wrappers of these libraries are imported without being trusted, except those that write files or open windows.
_LIBRARY_WRAPPER = re.compile(r"(gymnasium|minigrid)\.wrappers(\.[a-z]\w*)?:(?!Record|Human)[A-Z]\w*")
# These are passed to the user's code unchanged, so no string in them is imported, whatever its key.
PASSED_THROUGH = {"env_config", "tokenizer_config", "core_config", "rl_module_config"}
_MAX_ARRAY_ENTRIES = 10_000  # A larger array is stored as a placeholder.
# By algorithm: what a run that was stored without one of these settings was trained with.
_EARLIER_DEFAULTS = {name: {"kl_cutoff_coeff": 0.0} for name in ("PPO", "APPO")}
_EARLIER_DEFAULTS |= {name: {"saturation_penalty": 0.0} for name in ("DDPG", "TD3", "APEX_DDPG")}


@dataclass(frozen=True)
class _Placeholder:
    """Takes the place of an object that was not stored, until the caller gives it again or allows its import."""

    name: str
    importable: bool


def to_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, FalseWord):
        return {"$false": str(value)}
    if isinstance(value, Space):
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
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MAX_ARRAY_ENTRIES:
        return {"$array": [str(value.dtype), to_json(value.tolist())]}
    if isinstance(value, os.PathLike):
        return {"$path": os.fspath(value)}
    name = code.name_of(value)
    return {"$import": name} if name else {"$missing": code.label(value)}


def from_json(stored: Mapping[str, Any], changes: Mapping[str, Any], *, trust_code: bool) -> dict[str, Any]:
    """The stored settings with `changes` applied. The error lists every setting that must be given again."""
    absent: dict[str, _Placeholder] = {}

    def fill(value: Any, setting: str) -> Any:
        if isinstance(value, _Placeholder):
            if value.importable and trust_code:
                return code.resolve(value.name, setting)
            absent[re.sub(r"(?<=env_wrappers)\..*|(?<=callbacks)\.on_.*", "", setting)] = value  # lists are given whole
        elif isinstance(value, dict):
            return {fill(key, setting): fill(item, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
        elif type(value) in (list, tuple, set):
            return type(value)(fill(item, setting) for item in value)
        return value

    config = fill(tree.merge(decode(dict(stored), guard=not trust_code), changes), "")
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
    """Whether a stored setting, which may be code, can be restored without the caller giving it again."""
    value = decode(stored, guard=True, key="core")
    return not isinstance(value, _Placeholder) or (value.importable and trust_code)


def with_earlier_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, completed so that a setting that is newer than they are does not change how the run learns."""
    return _EARLIER_DEFAULTS.get(str(settings["algorithm"]).upper(), {}) | settings


def for_new_envs(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, without any `env_config` that was written for an env that `changes` replaces."""
    training, pool, pool_changes = dict(settings), dict(settings["evaluation_config"]), changes.get("evaluation_config")
    new_env = changes.get("env")
    new_pool_env = (pool_changes or {}).get("env", None if "env" in pool else new_env)
    for section, old, new in (
        (training, settings["env"], new_env),
        (pool, pool.get("env", settings["env"]), new_pool_env),
    ):
        if new is not None and section.get("env_config") and not _names_same_code(old, new):
            logger.warning("The stored env_config was for another env than %s, so it is dropped.", code.label(new))
            section["env_config"] = {}
    return training | {"evaluation_config": pool}


def _names_same_code(stored: Any, given: Any) -> bool:
    """Whether a setting that is given again may be the stored one. A script's module has several names, and a lambda
    none, so for an object only what it is called can tell.
    """
    if isinstance(stored, str) and isinstance(given, str):
        return stored == given
    name = stored if isinstance(stored, str) else next(iter(stored.values()), "")
    if not isinstance(stored, str) and "$missing" in stored and not isinstance(given, str):
        return True
    return re.split("[:.]", name)[-1] == re.split("[:.]", code.label(given))[-1]


def decode(data: Any, *, guard: bool, key: str = "", parent: str = "") -> Any:
    """The inverse of `to_json`. With `guard`, a string that would later be imported becomes a placeholder."""
    if isinstance(data, str) and guard and (_CODE_SETTINGS.fullmatch(key) or parent == "opponents") and ":" in data:
        return _Placeholder(data, importable=True)
    if (
        guard and key == "custom_model" and parent not in _BY_NAME and data is not None
    ):  # settings store it as rl_module
        return _Placeholder(str(data), importable=False)
    if guard and key == "env_wrappers" and parent not in _BY_NAME:
        return _guarded_wrappers(decode(data, guard=False))
    if isinstance(data, list):
        return [decode(item, guard=guard, key=key, parent=parent) for item in data]
    if not isinstance(data, dict):
        return data
    guard = guard and (key not in PASSED_THROUGH or parent in _BY_NAME)  # A policy may be named `env_config`.
    content: Any
    tag, content = next(iter(data.items()), ("", data))
    match tag:
        case "$float":
            return float(content)
        case "$false" if TRUTHS.get(str(content).lower()) is False:
            return FalseWord(content)
        case "$space":
            return space_from_json(content)
        case "$items":
            return {decode(k, guard=guard): decode(v, guard=guard, key=str(k), parent=key) for k, v in content}
        case "$tuple":
            return tuple(decode(content, guard=guard, key=key, parent=parent))
        case "$set":
            return set(decode(content, guard=guard, key=key, parent=parent))
        case "$array" if np.dtype(content[0]).base.kind in "biuf":
            return np.array(decode(content[1], guard=False), np.dtype(content[0]).base.type)
        case "$path":  # some settings take a path for its text
            guarded = decode(str(content), guard=guard, key=key, parent=parent)
            return guarded if isinstance(guarded, _Placeholder) else Path(content)
        case "$import" | "$missing":
            return _Placeholder(content, importable=tag == "$import")
        case "$false" | "$array":  # other text in either could name code
            raise ValueError(f"{tag} cannot hold {content!r:.60}")
    return {name: decode(item, guard=guard, key=name, parent=key) for name, item in data.items()}


def _guarded_wrappers(value: Any) -> Any:
    """Decoded `env_wrappers`, with a placeholder for each name that only trust may import. Keywords stay as given."""
    if isinstance(value, list | tuple):
        return [_guarded_wrappers(item) for item in value]
    if isinstance(value, dict):
        return {_guarded_wrappers(name): keywords for name, keywords in value.items()}
    name = value.name if isinstance(value, _Placeholder) and value.importable else value
    if not (isinstance(name, str) and ":" in name):
        return value
    if _LIBRARY_WRAPPER.fullmatch(name):
        with suppress(ConfigError):
            if isinstance(found := code.resolve(name, "env_wrappers"), type) and issubclass(found, Wrapper):
                return name
    return _Placeholder(name, importable=True)
