"""Which contestants learned from a log, how its table is read, and which of its episodes none of them has seen."""

from collections.abc import Callable, Mapping
from pathlib import PurePath

import numpy as np

from ray_rl.comparison.estimation.log import FEWEST_EPISODES
from ray_rl.config.inputs import InputColumns
from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets import Dataset
from ray_rl.storage.learned_log import LearnedLog

_DEFINING = ("episode", "observation", "action")  # the roles that say which episode is which, and what a policy means


def stored_columns(logs: Mapping[str, LearnedLog], given: InputColumns) -> InputColumns:
    """Those that were given, and for the other roles, those that the contestants' runs named."""
    found = dict(given.named)
    named_by: dict[str, str] = {}
    for name, log in logs.items():
        for role in log.columns.keys() - given.named.keys():
            named_by.setdefault(role, name)
            if found.setdefault(role, log.columns[role]) != log.columns[role]:
                raise ConfigError(
                    f"the runs of {named_by[role]!r} and {name!r} differ in input_columns.{role}: {found[role]} and "
                    f"{log.columns[role]}. Estimate them one at a time, or give it for both.",
                    f"input_columns.{role}",
                )
    return InputColumns(**found)


def learned_from(log: LearnedLog, dataset: Dataset, as_cloned: Callable[[], Dataset]) -> bool:
    """Whether it is this dataset, a part of it, a folder that has it, or a copy. Cloning reads a table otherwise."""
    theirs = PurePath(log.location)
    ours = PurePath(dataset.location)
    if theirs.is_relative_to(ours) or ours.is_relative_to(theirs):
        return True
    return log.fingerprint == dataset.fingerprint() or log.fingerprint == as_cloned().fingerprint()


def held_out(dataset: Dataset, columns: InputColumns, learners: Mapping[str, LearnedLog]) -> np.ndarray:
    """A policy has fitted the luck of the episodes that it learned from, so those would flatter it."""
    allowed = np.arange(dataset.episodes)
    for name, log in learners.items():
        _check_read_alike(name, log, columns)
        shuffled = dataset.episodes if log.validation_shuffled == "auto" else int(log.validation_shuffled)
        allowed = np.intersect1d(allowed, dataset.split(log.validation_fraction, shuffled).held_out)
        if len(allowed) < FEWEST_EPISODES:
            raise ConfigError(
                f"the contestant {name!r} learned from {dataset.name}, which leaves {len(allowed)} of its "
                f"{dataset.episodes:,} episodes held out. An estimate needs at least {FEWEST_EPISODES} that no "
                "contestant has learned from. Give another log as input, train with a higher validation_fraction, or "
                "give an env to play, as in env=CartPole-v1.",
                "input",
            )
    return allowed


def _check_read_alike(name: str, log: LearnedLog, columns: InputColumns) -> None:
    for role in _DEFINING:
        if columns.named.get(role) != log.columns.get(role):
            raise ConfigError(
                f"the contestant {name!r} learned from this table with input_columns.{role} "
                f"{log.columns.get(role, 'left out')}. With {columns.named.get(role)}, its held-out episodes would not "
                "be known, or it would see other numbers than it learned from.",
                f"input_columns.{role}",
            )
