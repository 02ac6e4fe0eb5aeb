"""Observation normalisation, with statistics that are sent and stored with a policy's weights."""

from collections.abc import Collection, Sequence

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.config.spaces import real_bounds
from ray_rl.core import Fragment, Tree
from ray_rl.core.fragment import CENTRAL
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.critic_inputs import PRESENT
from ray_rl.modules.spaces.observations import Columns
from ray_rl.modules.statistics import Filter, MeanStdFilter, Moments, RobustFilter

_PREV_REWARD = "prev_reward"
_FILTERS: dict[str, Filter] = {"MeanStdFilter": MeanStdFilter(), "RobustFilter": RobustFilter()}

Statistics = dict[str, np.ndarray]  # "count", and "<column>/<moment>" for each of the filter's moments; all float64


def filtered_columns(module_spec: ModuleSpec) -> list[str]:
    """Those that have statistics: every Box that is no image, and under `RobustFilter` any "prev_reward"."""
    if module_spec.observation_filter == "NoFilter":
        return []
    leaves = module_spec.stored_leaves
    names = [name for name, leaf in leaves.items() if isinstance(leaf.space, spaces.Box) and not leaf.image]
    if module_spec.observation_filter == "RobustFilter" and module_spec.reads_rewards:
        names.append(_PREV_REWARD)
    return names


class Normaliser:
    """A function that standardises observations with fixed statistics. `updated` returns a new one."""

    def __init__(self, statistics: Statistics, ops: Backend = NUMPY) -> None:
        self.statistics = statistics
        self._moments: dict[str, dict[str, np.ndarray]] = {}
        for key, array in statistics.items():
            name, _, moment = key.rpartition("/")
            if name:
                self._moments.setdefault(name, {})[moment] = array
        self.is_robust = any("swing" in moments for moments in self._moments.values())
        self._filter = _FILTERS["RobustFilter" if self.is_robust else "MeanStdFilter"]
        self._constants = {}
        self._zero_is_no_reward = False
        for name, moments in self._moments.items():
            gain, limit = self._filter.gain_and_limit(moments)
            self._constants[name] = [ops.asarray(np.asarray(each)) for each in (moments["mean"], gain, -limit, limit)]
            if name == _PREV_REWARD:  # an episode starts with 0, which may be far from every reward
                self._zero_is_no_reward = bool(np.abs(moments["mean"] * gain) > limit)

    @classmethod
    def initial(cls, module_spec: ModuleSpec) -> "Normaliser":
        moments = {}
        for name in filtered_columns(module_spec):
            space = spaces.Box(-1, 1, (1,)) if name == _PREV_REWARD else module_spec.stored_leaves[name].space
            moments[name] = _FILTERS[module_spec.observation_filter].initial(*real_bounds(space))
        return cls(_statistics(0.0, moments) if moments else {})

    @property
    def count(self) -> float:
        """The steps that the statistics are of."""
        return float(self.statistics.get("count", 0.0))

    @np.errstate(over="ignore")  # whatever overflows is clipped
    def __call__(self, columns: Columns) -> Columns:
        normalised = dict(columns)
        for name in self._constants:
            if name in columns:  # acting has none of a critic's
                normalised[name] = self._scaled(name, columns[name])
                if (present := self._present(name, columns)) is not None:
                    normalised[name][~present] = 0
        return normalised

    def inputs(self, inputs: Tree) -> Tree:
        normalised = inputs | {"obs": self(inputs["obs"])}
        if _PREV_REWARD in self._constants:
            reward = inputs[_PREV_REWARD]
            scaled = self({_PREV_REWARD: reward})[_PREV_REWARD]
            normalised[_PREV_REWARD] = scaled * (reward != 0) if self._zero_is_no_reward else scaled
        return normalised

    def including(self, fragment: Fragment, alike: Sequence[Collection[str]] = ()) -> "Normaliser":
        """A normaliser whose statistics include the fragment's steps. Columns that are `alike` count each other's."""
        steps = fragment.steps
        columns = steps["inputs"]["obs"] | fragment.central
        if _PREV_REWARD in self._moments:  # the 0 that an episode starts with is no reward
            columns[_PREV_REWARD] = steps["inputs"]["prev_reward"][steps["valid"] & ~steps["first"]]
        return self.updated(columns, steps["valid"], alike)

    def updated(self, columns: Columns, valid: np.ndarray, alike: Sequence[Collection[str]] = ()) -> "Normaliser":
        """A normaliser whose statistics include the `valid` observations. Any other column's rows all count."""
        if not (self._moments and valid.any()):
            return self
        count = self.count + valid.sum()
        merged: dict[str, Moments] = dict(self._moments)
        groups = {name: group for group in alike for name in group}
        for name, moments in self._moments.items():
            if name in groups:
                rows = np.concatenate([columns[each][valid] for each in groups[name] if each in self._moments])
            elif name.startswith((CENTRAL, _PREV_REWARD)):
                rows = columns[name]
            else:
                rows = columns[name][valid]
            if (present := self._present(name, columns)) is not None:
                rows = rows[present]
            if len(rows):
                merged[name] = self._filter.merged(moments, rows, valid.sum() / count)
        return Normaliser(_statistics(count, merged))

    def _present(self, name: str, columns: Columns) -> np.ndarray | None:
        """For an agent's column in a central critic's input, where that agent is in play. Elsewhere it holds zeros."""
        if not (self.is_robust and PRESENT in columns and name.startswith(CENTRAL)):
            return None
        agent = int(name.split("/")[1])
        return columns[PRESENT][..., agent] > 0

    def _scaled(self, name: str, x: Array) -> Array:
        """The mean is taken off first, which is exact in float32 however far from 0 it lies."""
        mean, gain, low, high = self._constants[name]
        return ((x - mean) * gain).clip(low, high)


def _statistics(count: float, by_column: dict[str, Moments]) -> Statistics:
    statistics = {"count": np.asarray(count, np.float64)}
    for name, moments in by_column.items():
        statistics |= {f"{name}/{moment}": np.asarray(array) for moment, array in moments.items()}
    return statistics
