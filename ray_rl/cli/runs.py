"""The runs that a file and a command line describe: one for each experiment, point of a grid and sample."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, product, takewhile
from typing import Any, Self

from ray_rl.cli.common import located
from ray_rl.config import limits, sweeps
from ray_rl.config.values import comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.resolver.settings_file import SettingsFile
from ray_rl.rllib.settings.aliases import current_name
from ray_rl.rllib.settings.experiments import Experiment
from ray_rl.rllib.settings.record import Translation

logger = logging.getLogger(__name__)

SAMPLES = "num_samples"


@dataclass(frozen=True)
class Run:
    experiment: str | None
    choices: dict[str, Any]  # its point of the grid, without secrets
    settings: dict[str, Any]
    samples: int  # how many times it is to be run
    translation: Translation  # that gave `settings`, and knows which of them nobody wrote

    @property
    def label(self) -> str:
        choices = (f"{name}={getattr(value, '__name__', value)}" for name, value in self.choices.items())
        return ",".join(filter(None, (self.experiment, *choices)))


@dataclass(frozen=True)
class _Grid:
    """One experiment with the command line's changes. Either may have grids, which are counted before they are made."""

    experiment: Experiment
    changes: dict[str, Any]
    samples: int
    runs: int
    values: float  # in the settings of all its runs

    @classmethod
    def of(cls, experiment: Experiment, changes: Mapping[str, Any]) -> Self:
        samples = _samples(changes.get(SAMPLES, experiment.values.get(SAMPLES, 1)))
        own = sweeps.without(experiment.values, (SAMPLES,))
        changes = sweeps.without(changes, (SAMPLES,))
        paths = (path.removesuffix(f"/{sweeps.GRID}").split("/") for path in tree.flatten(changes))
        changed = {current_name(tuple(path)) for path in paths}
        for path in list(sweeps.grid_paths(own)):
            if current_name(_names(path)) in changed:  # a change to only a part of it applies to each point
                own = sweeps.without(own, path)
        _refuse_repeated_seeds(changes.get("seed", own.get("seed")), samples)
        runs = samples * sweeps.count_points(own) * sweeps.count_points(changes)
        values = min(runs, limits.RUNS) * (sweeps.count_values(own) + sweeps.count_values(changes))
        return cls(replace(experiment, values=own), changes, samples, runs, values)

    def points(self) -> Iterator[tuple[dict[str, Any], Experiment, dict[str, Any]]]:
        """For each point: its choices, and the experiment and the changes with those in place."""
        for (point, own), (more, changes) in product(sweeps.grid(self.experiment.values), sweeps.grid(self.changes)):
            chosen = point | more
            labels = _labels(list(chosen))
            choices = {labels[path]: shown(value, *path) for path, value in chosen.items()}
            yield choices, replace(self.experiment, values=own), changes


def runs_of(
    file: SettingsFile | None, changes: dict[str, Any], only: str | None = None, *, partial: bool = False
) -> list[Run]:
    """All are checked before any is returned, and all their problems are raised together, each with its line."""
    from ray_rl.training.check import checked

    problems: list[ConfigError] = []
    grids: list[_Grid] = []
    for experiment in chosen_experiments(file.experiments if file else [Experiment({})], only):
        try:
            grids.append(_Grid.of(experiment, changes))
        except ConfigError as error:
            problems += located(error, file, changes, experiment.name)
    sweeps.require_few(sum(grid.runs for grid in grids), sum(grid.values for grid in grids))

    runs = []
    warn = cache(logger.warning)
    for grid in grids:
        name = grid.experiment.name
        for choices, experiment, own_changes in grid.points():
            try:
                translation = checked(experiment, own_changes, partial=partial)
                runs.append(Run(name, choices, translation.accepted(warn), grid.samples, translation))
            except ConfigError as error:
                problems += located(error, file, changes, name)
    if problems:
        raise ConfigError.of(problems)
    return runs


def with_seeds(runs: list[Run], count: int) -> list[Run]:
    """Every point of a grid gets the same seeds, so that the points differ only in their settings."""
    if any(run.samples > 1 or "seed" in run.choices for run in runs):
        raise ConfigError(f"--seeds repeats each run, so leave out {SAMPLES} and any grid_search over seed.")
    sweeps.require_few(count * len(runs), count * sum(sweeps.count_values(run.settings) for run in runs))
    seeded = []
    for run in runs:
        first = int(comparable(run.settings.get("seed") or 0))
        for seed in range(first, first + count):
            seeded.append(replace(run, choices=run.choices | {"seed": seed}, settings=run.settings | {"seed": seed}))
    return seeded


def chosen_experiments(experiments: list[Experiment], only: str | None) -> list[Experiment]:
    if only is None:
        return experiments
    if chosen := [each for each in experiments if each.name == only]:
        return chosen
    names = [each.name for each in experiments if each.name]
    hint = suggestion(only, names)
    if names and not hint:
        hint = f" There are: {', '.join(names)}."
    raise ConfigError(f"there is no experiment named {only!r}.{hint}")


def _samples(given: Any) -> int:
    samples = comparable(given)
    if type(samples) is bool or not (isinstance(samples, int | float) and samples >= 1 and samples % 1 == 0):
        raise ConfigError(f"{SAMPLES} should be a whole number of 1 or more, not {given!r}.", SAMPLES)
    return int(samples)


def _refuse_repeated_seeds(seed: Any, samples: int) -> None:
    """Samples count up from each seed of a grid. A run that came twice would pass for two measurements."""
    choices = seed.get(sweeps.GRID) if isinstance(seed, dict) else None
    if samples == 1 or not isinstance(choices, list | tuple):
        return
    seeds = sorted(each for each in map(comparable, choices) if isinstance(each, int | float))
    for first, second in pairwise(seeds):
        if second - first < samples:
            raise ConfigError(
                f"{SAMPLES} counts up from each seed, so seed {second} would be run twice. "
                f"Leave out {SAMPLES}, or give seeds that are at least {samples} apart.",
                SAMPLES,
            )


def _names(path: sweeps.Path) -> tuple[str, ...]:
    """The path of the setting, without any place in its list."""
    return tuple(takewhile(lambda key: isinstance(key, str), path))


def _labels(paths: list[sweeps.Path]) -> dict[sweeps.Path, str]:
    """Settings that share their own name, such as two policies' `lr`, are told apart by their sections."""
    uses = Counter(map(_label, paths))
    return {path: _label(path) if uses[_label(path)] == 1 else ".".join(map(str, path)) for path in paths}


def _label(path: sweeps.Path) -> str:
    """The setting's own name, without its sections', and then any place in its list."""
    sections = _names(path)[:-1]
    return ".".join(map(str, path[len(sections) :]))
