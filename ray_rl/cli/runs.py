"""The runs that a file and a command line describe: one for each experiment, point of a grid and sample."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product, takewhile
from typing import Any

from ray_rl.cli.common import located
from ray_rl.config import sweeps
from ray_rl.config.files import SettingsFile
from ray_rl.config.rllib.aliases import current_name
from ray_rl.config.rllib.experiments import Experiment
from ray_rl.config.values import comparable
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, suggestion

logger = logging.getLogger(__name__)

SAMPLES = "num_samples"


@dataclass(frozen=True)
class Run:
    experiment: str | None
    choices: dict[str, Any]  # its point of the grid
    settings: dict[str, Any]
    samples: int  # how many times it is to be run

    @property
    def label(self) -> str:
        choices = (f"{name}={getattr(value, '__name__', value)}" for name, value in self.choices.items())
        return ",".join(filter(None, (self.experiment, *choices)))


def runs_of(
    file: SettingsFile | None, changes: dict[str, Any], only: str | None = None, *, partial: bool = False
) -> list[Run]:
    """All are checked before any is returned, and all their problems are raised together, each with its line."""
    from ray_rl.training.check import checked

    runs: list[Run] = []
    problems, warn = [], cache(logger.warning)
    for experiment in _chosen(file.experiments if file else [Experiment({})], only):
        try:
            points = list(_points(experiment, changes))
        except ConfigError as error:
            problems += located(error, file, changes, experiment.name)
            continue
        sweeps.require_few(sum(run.samples for run in runs) + sum(samples for *_, samples in points))
        for choices, values, own_changes, samples in points:
            try:
                translation = checked(replace(experiment, values=values), own_changes, partial=partial)
                runs.append(Run(experiment.name, choices, translation.accepted(warn), samples))
            except ConfigError as error:
                problems += located(error, file, changes, experiment.name)
    if problems:
        raise ConfigError.of(problems)
    return runs


def with_seeds(runs: list[Run], count: int) -> list[Run]:
    """Every point of a grid gets the same seeds, so that the points differ only in their settings."""
    if any(run.samples > 1 or "seed" in run.choices for run in runs):
        raise ConfigError(f"--seeds repeats each run, so leave out {SAMPLES} and any grid_search over seed.")
    sweeps.require_few(count * len(runs))
    return [
        replace(run, choices=run.choices | {"seed": seed}, settings=run.settings | {"seed": seed})
        for run in runs
        for seed in (int(comparable(run.settings.get("seed") or 0)) + number for number in range(count))
    ]


def _chosen(experiments: list[Experiment], only: str | None) -> list[Experiment]:
    chosen, names = (
        [each for each in experiments if only in (None, each.name)],
        [each.name for each in experiments if each.name],
    )
    if not chosen:
        hint = suggestion(only or "", names) or (f" There are: {', '.join(names)}." if names else "")
        raise ConfigError(f"there is no experiment named {only!r}.{hint}")
    return chosen


def _points(experiment: Experiment, changes: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Any, Any, int]]:
    """For each point of the grid: its choices, the experiment's settings, the changes, and the number of samples."""
    given = changes.get(SAMPLES, experiment.values.get(SAMPLES, 1))
    if isinstance(samples := comparable(given), bool) or not (
        isinstance(samples, int | float) and samples >= 1 and samples % 1 == 0
    ):
        raise ConfigError(f"{SAMPLES} should be a whole number of 1 or more, not {given!r}.", SAMPLES)
    values, changes = (sweeps.without(each, (SAMPLES,)) for each in (experiment.values, changes))
    changed = {current_name(tuple(path.removesuffix(f"/{sweeps.GRID}").split("/"))) for path in tree.flatten(changes)}
    for path in list(sweeps.grid_paths(values)):
        if current_name(_names(path)) in changed:  # a change to only a part of it applies to each point
            values = sweeps.without(values, path)
    grids = sweeps.grid(values), sweeps.grid(changes)
    sweeps.require_few(len(grids[0]) * len(grids[1]))
    for (point, own), (more, own_changes) in product(*grids):
        yield {_label(path): value for path, value in (point | more).items()}, own, own_changes, int(samples)


def _names(path: sweeps.Path) -> tuple[str, ...]:
    """The path of the setting, without any place in its list."""
    return tuple(takewhile(lambda key: isinstance(key, str), path))


def _label(path: sweeps.Path) -> str:
    return ".".join(map(str, path[max(len(_names(path)) - 1, 0) :]))
