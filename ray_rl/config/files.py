"""Settings files and `key=value` arguments."""

import json
import runpy
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray_rl.config import formats, limits
from ray_rl.config.ambiguity import settled
from ray_rl.config.syntax import FormatError
from ray_rl.config.values import shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, user_traceback
from ray_rl.rllib.settings.aliases import current_name
from ray_rl.rllib.settings.experiments import Experiment, experiments_in
from ray_rl.rllib.settings.objects import is_object, read_object

KINDS = {".yaml": "yaml", ".yml": "yaml", ".json": "json", ".toml": "toml"}


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    text: str
    experiments: list[Experiment]

    @property
    def values(self) -> Any:
        """The settings of its first experiment."""
        return self.experiments[0].values

    def line(self, setting: str, experiment: str | None = None) -> int | None:
        """The line of a setting, or of its section if the setting itself is not in the file."""
        experiment = experiment or (self.experiments[0].name if len(self.experiments) == 1 else None)
        name = f"{experiment}.{setting}" if experiment else setting
        return self._lines.get(name) or ("." in setting and self._lines.get(name.rpartition(".")[0])) or None

    def location(self, setting: str, experiment: str | None = None) -> str | None:
        line = self.line(setting, experiment)
        return f"{self.path}, line {line}" if line else None

    @cached_property
    def _lines(self) -> dict[str, int]:
        """The line of each setting, under both the name that the file uses and its current name."""
        lines: dict[str, int] = {}
        names, kind = {each.name for each in self.experiments}, KINDS.get(self.path.suffix.lower())
        for path, line in formats.lines(self.text, kind).items() if kind else ():
            start, inside = (f"{path[0]}.", path[1:]) if path[0] in names else ("", path)
            lines[".".join(path)] = line
            inside = inside[1:] or inside if inside[:1] in (("config",), ("checkpoint_config",)) else inside
            if inside:
                lines |= dict.fromkeys((start + ".".join(inside), start + (name := current_name(inside))), line)
                lines.setdefault(start + name.partition(".")[0], line)
        return lines


def _read_python(path: Path) -> SettingsFile:
    """An experiment in Python, as RLlib's newer ones are: a module that sets `config`, and perhaps `stop`."""
    if not path.is_file():
        raise ConfigError(f"cannot read {path}: there is no such file.")
    try:
        with patch.object(sys, "argv", [str(path)]):  # it may parse arguments of its own
            module = runpy.run_path(str(path), run_name=f"<{path.name}>")
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{path} raised\n{user_traceback(error)}") from error
    config: Any = next((module[name] for name in ("config", "base_config") if name in module), None)
    if not (is_object(config) or isinstance(config, dict)):
        raise ConfigError(f"{path} should set `config` to a dict or one of RLlib's config objects when it is imported.")
    if not isinstance(config, dict):
        read_object(config)  # only the object itself can show that its algorithm is another
    values = config if isinstance(config, dict) else config.to_dict()
    return SettingsFile(path, "", [Experiment(values | {name: module[name] for name in ("stop",) if name in module})])


def read(path: Path) -> SettingsFile:
    """Read a settings file, in UTF-8, UTF-16 or UTF-32 and with any line ends."""
    if path.suffix.lower() == ".py":
        return _read_python(path)
    if path.suffix.lower() not in KINDS:
        raise ConfigError(f"{shown(str(path))} is neither a .yaml, .json, .toml or .py file nor a key=value setting.")
    try:
        with path.open("rb") as source:
            data = source.read(limits.FILE_BYTES + 1)
        if len(data) > limits.FILE_BYTES:
            raise ConfigError(f"{path}: a settings file may be {limits.FILE_BYTES >> 20} MB at most.")
        text = TextIOWrapper(BytesIO(data), json.detect_encoding(data)).read()
        values = formats.parse(text, KINDS[path.suffix.lower()])
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8.") from None
    except FormatError as error:
        raise ConfigError(f"{path}{f', line {error.line}' if error.line else ''}: {error}.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} should hold a mapping of settings, such as `env: CartPole-v1`.")
    values = settled(values, path)
    try:
        return SettingsFile(path, text, [Experiment(values)] if is_object(values) else experiments_in(values))
    except ConfigError as error:
        file = SettingsFile(path, text, [Experiment(values)])
        raise ConfigError(f"{file.location(error.setting or '') or path}: {error}") from None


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
