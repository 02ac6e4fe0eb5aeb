"""A search space that the user writes among the settings, in a file or on the command line."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ray_rl.config import limits, sweeps
from ray_rl.config.stored import PASSED_THROUGH
from ray_rl.config.values import comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.rllib.settings.aliases import current_name
from ray_rl.rllib.settings.experiments import Experiment
from ray_rl.rllib.settings.record import Translation
from ray_rl.search.dimension import Dimension
from ray_rl.training.check import checked

_RANGES = ("uniform", "loguniform", "randint")
_USERS_DATA = {*PASSED_THROUGH, "env_wrappers"}  # where `{uniform: [0, 1]}` may be an option for the user's code


class Written:
    """The experiment and the command line's changes, with the dimensions that are written in them."""

    def __init__(self, experiment: Experiment, changes: dict[str, Any]) -> None:
        self._experiment = experiment
        in_changes = dict(_spaces_in(changes))
        changed = {_name(path) for path in in_changes}
        changed |= {_name(tuple(path.split("/"))) for path in tree.flatten(changes)}
        values = experiment.values
        for path in dict(_spaces_in(values)):
            setting = _name(tuple(takewhile(lambda key: isinstance(key, str), path)))  # a list is replaced whole
            if any(f"{name}.".startswith(f"{setting}.") for name in changed):
                values = sweeps.without(values, path)
        self._sources = {"file": values, "command": changes}
        self._paths: dict[str, sweeps.Path] = {}
        self.dimensions: list[Dimension] = []
        for source, spaces in (("file", dict(_spaces_in(values))), ("command", in_changes)):
            for path, space in spaces.items():
                self._paths[_name(path)] = (source, *path)
                self.dimensions.append(_dimension(_name(path), space))

    def translation(self, choices: Mapping[str, Any]) -> Translation:
        """The settings, checked, with these values of the dimensions. Those that have none are left out."""
        sources = sweeps.with_choices(self._sources, {self._paths[name]: value for name, value in choices.items()})
        for name in self._paths.keys() - choices.keys():
            sources = sweeps.without(sources, self._paths[name])
        return checked(replace(self._experiment, values=sources["file"]), sources["command"])


def _name(path: sweeps.Path) -> str:
    return current_name(tuple(map(str, path)))


def _spaces_in(values: Any, path: sweeps.Path = ()) -> Iterator[tuple[sweeps.Path, Any]]:
    forms = (sweeps.GRID, *_RANGES) if _USERS_DATA.isdisjoint(path) else (sweeps.GRID,)
    is_written = type(values) is dict and len(values) == 1 and next(iter(values)) in forms
    if path and (is_written or type(values).__module__ == "ray.tune.search.sample"):
        yield path, values
    elif type(values) in (dict, list):
        children = values if type(values) is dict else dict(enumerate(values))
        for key, value in children.items():
            yield from _spaces_in(value, (*path, key))


def _dimension(name: str, space: Any) -> Dimension:
    if hasattr(space, "categories"):
        return _choice(name, space.categories)
    if not isinstance(space, dict):
        return Dimension(name, _of_tune(name, space))
    [(form, content)] = space.items()
    return _choice(name, content) if form == sweeps.GRID else _range(name, form, content)


def _choice(name: str, values: Any) -> Dimension:
    if not (isinstance(values, list | tuple) and 0 < len(values) <= limits.RUNS):
        expected = f"{{{sweeps.GRID}: [from 1 to {limits.RUNS:,} values]}}"
        raise ConfigError(f"{name} should be {expected}, not {shown(values, name)!r:.80}.", name)
    return Dimension(name, CategoricalDistribution(range(len(values))), values)


def _range(name: str, form: str, ends: Any) -> Dimension:
    numbers = [comparable(end) for end in ends] if isinstance(ends, list | tuple) else []
    match numbers:
        case [int() | float() as low, int() | float() as high] if low < high and math.isfinite(high - low):
            if form == "randint" and low % 1 == 0 and high % 1 == 0:
                return Dimension(name, IntDistribution(int(low), int(high) - 1))
            if form == "uniform" or (form == "loguniform" and low > 0):
                return Dimension(name, FloatDistribution(low, high, log=form == "loguniform"))
    kind = {"uniform": "numbers", "loguniform": "numbers above 0", "randint": "whole numbers"}[form]
    raise ConfigError(f"{name} should be {{{form}: [low, high]}}, two rising {kind}, not {ends!r:.80}.", name)


def _of_tune(name: str, domain: Any) -> Any:
    from ray.tune.search.optuna import OptunaSearch

    try:
        return OptunaSearch.convert_search_space({"setting": domain})["setting"]
    except ValueError as error:
        raise ConfigError(f"{name} cannot be searched: {error}.", name) from None
