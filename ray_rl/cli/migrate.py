"""`ray-rl migrate`."""

import math
from itertools import groupby
from typing import Annotated, Any

import typer

from ray_rl.cli.common import OneExperiment, read_settings_file, reporting_errors
from ray_rl.cli.runs import SAMPLES, Run, runs_of
from ray_rl.config.plain import plain
from ray_rl.config.sweeps import GRID
from ray_rl.config.yaml_format import as_yaml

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
            each = [plain(_in_order(run)) for run in runs]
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
