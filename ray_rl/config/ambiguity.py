"""Settles the values of a file or a command line whose meaning depends on where they stand.

A setting has a type, which shows what `no` or `010` means. An option for the user's code has none, so there they are
refused.
"""

from pathlib import Path
from typing import Any

from ray_rl.config.stored import PASSED_THROUGH
from ray_rl.config.sweeps import GRID
from ray_rl.config.syntax import Ambiguous, ThreeDecimals
from ray_rl.config.values import shown
from ray_rl.core.errors import ConfigError

_OPTIONS = {*PASSED_THROUGH, "env_wrappers", "custom_model_config"}
_NAMES = {"run_dir", "checkpoint", "policy_id", "policy_mapping_fn", "policies_to_train", "critic_only_keys"}
TEXT_SETTINGS = _OPTIONS | _NAMES  # No value in these is a count or a switch of ray_rl's.

Keys = tuple[str, ...]


def settled(values: dict[Any, Any], file: Path | None) -> dict[Any, Any]:
    """What `formats.parse` gave, as plain values. Without a `file`, they are from the command line."""
    refused: dict[Any, ConfigError] = {}

    def settle(value: Any, path: Keys, *, is_key: bool = False) -> Any:
        if isinstance(value, dict):
            return {settle(key, path, is_key=True): settle(item, (*path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple | set):
            return type(value)(settle(item, path, is_key=is_key) for item in value)
        if not isinstance(value, ThreeDecimals | Ambiguous):
            return value
        is_setting = not is_key and TEXT_SETTINGS.isdisjoint(path)
        if isinstance(value, ThreeDecimals):  # only its setting knows whether it is a count
            return str(value) if is_setting else float(value)
        if not _OPTIONS.isdisjoint(path):
            refused.setdefault(id(value), _refusal(value, path, file, is_key=is_key))  # once for all its aliases
        if is_setting and value.truth is not None:
            return value.truth
        return value.value

    plain = settle(values, ())
    if refused:
        raise ConfigError.of(refused.values())
    return plain


def _refusal(value: Ambiguous, path: Keys, file: Path | None, *, is_key: bool) -> ConfigError:
    name = ".".join(key for key in path if key != GRID)
    subject = f"{name} has the key {value.text}" if is_key else f"{name}: {shown(value.text, *path)}"
    if value.truth is not None:
        doubt = f"could be a boolean or text. Write {str(value.truth).lower()}"
    elif "," in value.text:
        doubt = "could be a number, a list or text. Write it like 9.81, 100_000 or [3, 4]"
    else:
        doubt = "is read differently by YAML 1.1 and 1.2. Write a plain decimal number"
    if is_key:
        subject += ", which"
    if file is None:
        return ConfigError(f"{subject} {doubt}, or quote it. A shell needs two pairs of quotes, as in \"'text'\".")
    return ConfigError(f"{file}, line {value.line}: {subject} {doubt}, or quote it.")
