"""Reading the values in a settings file, or in `key=value` arguments."""

import json
from collections.abc import Iterable
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from ray_rl.config import formats, limits
from ray_rl.config.ambiguity import settled
from ray_rl.config.syntax import FormatError
from ray_rl.config.values import shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

KINDS = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".toml": "toml"}


def text_and_values(path: Path) -> tuple[str, dict[str, Any]]:
    """The file may be in UTF-8, UTF-16 or UTF-32, and have any line ends."""
    kind = KINDS.get(path.suffix.lower())
    if kind is None:
        raise ConfigError(f"{shown(str(path))} is neither a .yaml, .json, .toml or .py file nor a key=value setting.")
    text = _text_of(path)
    try:
        values = formats.parse(text, kind)
    except FormatError as error:
        place = f"{path}, line {error.line}" if error.line else path
        raise ConfigError(f"{place}: {error}.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} should hold a mapping of settings, such as `env: CartPole-v1`.")
    return text, settled(values, path)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as source:
            data = source.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > limits.FILE_BYTES:
        raise ConfigError(f"{path}: a settings file may be {limits.FILE_BYTES >> 20} MB at most.")
    try:
        return TextIOWrapper(BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8.") from None


def assignments(arguments: Iterable[str]) -> dict[str, Any]:
    """`["model.use_lstm=true"]` as `{"model": {"use_lstm": True}}`. Values are YAML."""
    config: dict[str, Any] = {}
    previous = ""
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals):  # It may be the rest of a password that has a space in it.
            stray = shown(argument, previous)
            raise ConfigError(f"{stray!r} should be key=value. Only the first argument can be a file.")
        previous = key
        value: Any = text if key == "run_dir" else _typed_value(key, text)
        for name in reversed(key.split(".")):
            value = {name: value}
        config = tree.merge(config, value)
    return settled(config, None)


def _typed_value(key: str, text: str) -> Any:
    try:
        if text.lstrip().startswith("#"):
            raise FormatError("# starts a comment")
        return formats.parse(text, "yaml")
    except FormatError as error:
        hint = "Values are YAML: 3, true, [64, 64]. To quote text in a shell, use two pairs of quotes: \"'text'\"."
        raise ConfigError(f"cannot read the value of {key}: {error}. {hint}") from None
