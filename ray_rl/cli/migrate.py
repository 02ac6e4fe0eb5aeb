"""`ray-rl migrate`."""

import math
from collections.abc import Mapping
from itertools import groupby
from typing import Annotated, Any

import numpy as np
import typer

from ray_rl.cli.common import OneExperiment, read_settings_file, reporting_errors
from ray_rl.cli.runs import SAMPLES, Run, runs_of
from ray_rl.config import code
from ray_rl.config.ambiguity import TEXT_SETTINGS
from ray_rl.config.sweeps import GRID
from ray_rl.config.values import THOUSANDS
from ray_rl.config.yaml_format import as_yaml
from ray_rl.core.errors import ConfigError

_FIRST = ("algorithm", "input", "env", "env_config", "env_wrappers")


def command(
    file: Annotated[str, typer.Argument(help="One of RLlib's experiment files, or any settings file.")],
    experiment: OneExperiment = None,
) -> None:
    """Print a file as ray_rl's own settings, in YAML. Training from that does the same."""
    with reporting_errors():
        sections: dict[str, Any] = {}
        for name, group in groupby(runs_of(read_settings_file(file), {}, experiment), lambda run: run.experiment):
            runs = list(group)
            each = [_plain(_in_order(run)) for run in runs]
            if (combined := _as_grid(each)) is not None:
                sections[name or ""] = combined
            else:
                for number, (run, settings) in enumerate(zip(runs, each, strict=True), 1):
                    sections[f"{number}_{run.label}"] = settings
        typer.echo(as_yaml(sections if len(sections) > 1 else next(iter(sections.values()))), nl=False)


def _in_order(run: Run) -> dict[str, Any]:
    settings = {"algorithm": "PPO"} | run.settings
    if run.samples > 1:
        settings[SAMPLES] = run.samples
    return {name: settings[name] for name in _FIRST if name in settings} | settings


def _plain(value: Any, setting: str = "") -> Any:
    """What YAML can hold. A class or a function becomes its name."""
    if isinstance(value, Mapping) and not hasattr(value, "sample"):
        return {_plain(key, setting): _plain(item, f"{setting}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, set):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [_plain(item, setting) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str) and THOUSANDS.fullmatch(value) and TEXT_SETTINGS.isdisjoint(setting.split(".")):
        return float(value)  # validation has refused it, were it a count
    if isinstance(value, str | int | float | None):
        return value
    if "_config" not in setting.replace("evaluation_config", "") and (name := code.name_of(value)):
        return name
    advice = "Define it in a module that can be imported, or train from the file as it is"
    raise ConfigError(f"{setting} holds {code.label(value)}, which YAML cannot. {advice}.", setting)


def _as_grid(runs: list[dict[str, Any]]) -> dict[str, Any] | None:
    """One mapping for all the runs, if they are every combination of the values in which they differ."""
    sizes: list[int] = []

    def combined(values: list[Any]) -> Any:
        distinct = list({repr(value): value for value in values}.values())  # by repr, so that 1 and true differ
        if len(distinct) > 1 and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
            return {key: combined([value[key] for value in values]) for key in values[0]}
        sizes.append(len(distinct))
        return {GRID: distinct} if len(distinct) > 1 else distinct[0]

    grid = combined(runs)
    return grid if GRID not in grid and math.prod(sizes) == len(runs) else None
