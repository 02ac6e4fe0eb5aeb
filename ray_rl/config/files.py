"""Settings files (YAML, JSON, TOML) and `key=value` arguments."""

import codecs
import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ray_rl import tree
from ray_rl.config.aliases import ALIASES
from ray_rl.errors import ConfigError


class _Loader(yaml.SafeLoader):
    """Safe YAML that refuses a repeated key and reads `1e-4` as a number, as YAML 1.2 does."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    values: dict[str, Any]
    lines: dict[str, int] = field(default_factory=dict)  # by dotted name; known for YAML

    def place(self, setting: str) -> str | None:
        """Where a setting is in this file, if it is."""
        if setting in self.lines:
            return f"{self.path}, line {self.lines[setting]}"
        return str(self.path) if not self.lines and setting.partition(".")[0] in self.values else None


def read(path: Path) -> SettingsFile:
    suffix = path.suffix.lower()
    if suffix not in (".yaml", ".yml", ".json", ".toml"):
        raise ConfigError(f"{path} is neither a .yaml, .json or .toml file nor a key=value setting.")
    lines: dict[str, int] = {}
    try:
        text = _decode(path.read_bytes())
        if suffix == ".json":
            values = json.loads(text, object_pairs_hook=_unique)
        elif suffix == ".toml":
            values = tomllib.loads(text)
        else:
            values = yaml.load(text, _Loader)
            lines = _lines(yaml.compose(text, _Loader))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "YAML indents with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise ConfigError(f"{path}{line}: {problem}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: {error}.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} should hold a mapping of settings, such as `env: CartPole-v1`.")
    return SettingsFile(path, values, lines)


def assignments(arguments: Iterable[str]) -> dict[str, Any]:
    """`["model.use_lstm=true"]` as `{"model": {"use_lstm": True}}`. Values are YAML."""
    config: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals):
            raise ConfigError(f"{argument!r} should be key=value. Only the first argument can be a file.")
        try:
            value: Any = text if key == "run_dir" else yaml.load(text, _Loader)
        except (ValueError, yaml.YAMLError):
            raise ConfigError(f"cannot read the value in {argument!r}. Values are YAML: 3, true, [64, 64].") from None
        for name in reversed(key.split(".")):
            value = {name: value}
        config = tree.merge(config, value)
    return config


def _decode(data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return dict(pairs)


def _lines(node: Any, prefix: str = "") -> dict[str, int]:
    """The line of each setting, down to the sections' own keys."""
    lines = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        name = prefix + ALIASES.get(str(key.value), str(key.value))
        lines[name] = key.start_mark.line + 1
        if not prefix:
            lines |= _lines(value, f"{name}.")
    return lines
