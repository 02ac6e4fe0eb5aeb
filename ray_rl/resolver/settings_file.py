"""The experiments in a settings file, in ray_rl's layout or RLlib's, and the line that each setting is on."""

import runpy
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray_rl.config import files, formats
from ray_rl.core.errors import ConfigError, user_traceback
from ray_rl.rllib.settings.aliases import current_name
from ray_rl.rllib.settings.experiments import NESTED_SECTIONS, Experiment, experiments_in
from ray_rl.rllib.settings.objects import is_object, read_object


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
        if not experiment and len(self.experiments) == 1:
            experiment = self.experiments[0].name
        name = f"{experiment}.{setting}" if experiment else setting
        if name not in self._lines and "." in setting:
            name = name.rpartition(".")[0]
        return self._lines.get(name)

    def location(self, setting: str, experiment: str | None = None) -> str | None:
        line = self.line(setting, experiment)
        return f"{self.path}, line {line}" if line else None

    @cached_property
    def _lines(self) -> dict[str, int]:
        """The line of each setting, under both the name that the file uses and its current name."""
        kind = files.KINDS.get(self.path.suffix.lower())
        if kind is None:
            return {}
        experiments = {each.name for each in self.experiments}
        lines: dict[str, int] = {}
        for path, line in formats.lines(self.text, kind).items():
            lines[".".join(path)] = line
            prefix = ""
            if path[0] in experiments:
                prefix = f"{path[0]}."
                path = path[1:]
            if len(path) > 1 and path[0] in NESTED_SECTIONS:
                path = path[1:]
            if path:
                name = current_name(path)
                lines[prefix + ".".join(path)] = line
                lines[prefix + name] = line
                lines.setdefault(prefix + name.partition(".")[0], line)
        return lines


def read(path: Path) -> SettingsFile:
    if path.suffix.lower() == ".py":
        return _read_python(path)
    text, values = files.text_and_values(path)
    as_one = SettingsFile(path, text, [Experiment(values)])
    if is_object(values):
        return as_one
    try:
        return SettingsFile(path, text, experiments_in(values))
    except ConfigError as error:
        place = as_one.location(error.setting or "") or path
        raise ConfigError(f"{place}: {error}") from None


def _read_python(path: Path) -> SettingsFile:
    """An experiment in Python, as RLlib's newer ones are: a module that sets `config`, and perhaps `stop`."""
    if not path.is_file():
        raise ConfigError(f"cannot read {path}: there is no such file.")
    try:
        with patch.object(sys, "argv", [str(path)]):  # it may parse arguments of its own
            module = runpy.run_path(str(path), run_name=f"<{path.name}>")
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{path} raised\n{user_traceback(error)}") from error
    config: Any = module.get("config", module.get("base_config"))
    if isinstance(config, dict):
        values = dict(config)
    elif is_object(config):
        read_object(config)  # only the object itself can show that its algorithm is another
        values = config.to_dict()
    else:
        raise ConfigError(f"{path} should set `config` to a dict or one of RLlib's config objects when it is imported.")
    if "stop" in module:
        values["stop"] = module["stop"]
    return SettingsFile(path, "", [Experiment(values)])
