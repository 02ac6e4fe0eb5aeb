"""`info_metrics`, costs and `is_success`: turning the infos of an episode's steps into one number for each key."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ray_rl.config.constraints import COST
from ray_rl.core.errors import EnvFault, suggestion
from ray_rl.core.fragment import SUCCESS, Episode
from ray_rl.envs.returned import ABSENT, brief, info_entry, one_number
from ray_rl.envs.single_agent import SingleAgentEnvs
from ray_rl.envs.turn import Agent

_MOST_KEYS = 40  # that a message lists
_DEEPEST = 3  # levels of an info whose keys are listed


class _Reduction(NamedTuple):
    start: float
    fold: Callable[[Any, Any], Any]  # from the value so far and a step's, on numbers or on arrays
    over_agents: Callable[[Sequence[float]], float]


_REDUCTIONS = {
    "sum": _Reduction(0.0, np.add, math.fsum),
    COST: _Reduction(0.0, np.add, math.fsum),
    "mean": _Reduction(0.0, np.add, fmean),
    "last": _Reduction(0.0, lambda _, value: value, fmean),
    "min": _Reduction(math.inf, np.minimum, min),
    "max": _Reduction(-math.inf, np.maximum, max),
}


class _Folded(NamedTuple):
    """One key's values so far, in one agent's episode or, as arrays, in each lane's."""

    value: Any
    steps: Any  # that had the key


class InfoMetrics(ABC):
    """What is the same for one agent and for several. A sampler calls `stepped` only if there are `reductions`."""

    def __init__(self, metrics: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self.reductions = {key: _REDUCTIONS[name] for key, name in metrics.items()}
        self._names = metrics
        self._warn = warn
        self._awaited = set(metrics)  # the keys that no step has had
        self._seen: set[str] = set()  # the keys that infos have had
        self._is_noting = bool(metrics)  # every key of every info, which goes on only until an episode has ended
        self._has_ended = False
        self._gives_success = False

    @abstractmethod
    def began(self, index: int) -> None:
        """This env has begun an episode."""

    @property
    def keys_so_far(self) -> frozenset[str] | None:
        """For `Episode.info_keys`."""
        return frozenset(self._seen | (self.reductions.keys() - self._awaited)) if self._awaited else None

    def report_missing(self) -> None:
        """Once an episode has ended, warn of the keys that no step has had. Costs are left to the driver."""
        if not (self._is_noting and self._has_ended):
            return
        self._is_noting = False
        for key in sorted(self._awaited):
            if self._names[key] != COST:
                value = "0" if self._names[key] == "sum" else "NaN"
                self._warn(
                    f"info_metrics: no step's info has had {key!r} so far, and {key}_mean is {value} until one does. "
                    + _keys_in_words(key, self._seen)
                )

    def _note_keys(self, infos: Iterable[Any]) -> None:
        for info in infos:
            self._seen.update(_paths(info, _DEEPEST))

    def _number(self, key: str, entry: Any, index: int) -> float:
        """The entry of env `index`, or NaN if it does not count."""
        if entry is ABSENT:
            return math.nan
        self._awaited.discard(key)
        is_cost = self._names[key] == COST
        if entry is None and not is_cost:
            return math.nan
        value = one_number(entry)
        if value is None:
            setting = "constraints" if is_cost else "info_metrics"
            problem = f"{setting} has {key!r}, but that entry of the info is {brief(entry)}, not one number."
            if isinstance(entry, Mapping) and entry:
                problem += f" Name one of its entries, as in '{key}/{next(iter(entry))}'."
            raise EnvFault(index, problem)
        if not math.isfinite(value):
            self._not_finite(key, value, index)
            return math.nan
        return float(value > 0) if key == SUCCESS else value

    def _not_finite(self, key: str, value: float, index: int) -> None:
        if self._names[key] == COST:
            problem = f"constraints has {key!r}, but that entry of the info is {value}, not a finite number."
            raise EnvFault(index, problem)
        self._warn(f"info_metrics: {key!r} is NaN or infinite in some steps' infos. Those steps are left out of it.")

    def _of_episode(self, folded: Mapping[str, Sequence[_Folded]], successes: Iterable[Any]) -> dict[str, float]:
        """`folded` has each agent's values by key, and `successes` the `is_success` of each one's last info."""
        self._has_ended = True
        values = {}
        for key, reduction in self.reductions.items():
            name = self._names[key]
            own = [value / steps if name == "mean" else value for value, steps in folded[key] if steps]
            if own or name in ("sum", COST):
                values[key] = float(reduction.over_agents(own))
        if SUCCESS not in self.reductions and (flags := self._flags(successes)):
            values[SUCCESS] = sum(flags) / len(flags)
        if SUCCESS in values:
            self._gives_success = True
        elif self._gives_success:  # an env may give the key only when it is true
            values[SUCCESS] = 0.0
        return values

    def _flags(self, successes: Iterable[Any]) -> list[bool]:
        """Nobody has asked for these, so one that cannot be read stops nothing."""
        flags = []
        for entry in successes:
            if entry is ABSENT or entry is None:
                continue
            value = one_number(entry)
            if value is None:
                self._warn(f"success_rate cannot read the info's {SUCCESS!r}, because it is not one bool or number.")
            else:
                flags.append(value > 0)
        return flags


class LaneInfoMetrics(InfoMetrics):
    """For single-agent envs, which are read all at once."""

    def __init__(self, metrics: Mapping[str, str], warn: Callable[[str], None], envs: SingleAgentEnvs) -> None:
        super().__init__(metrics, warn)
        self._envs = envs
        self._folded = {key: _Folded(np.zeros(envs.size), np.zeros(envs.size, np.int64)) for key in metrics}

    def began(self, index: int) -> None:
        for key, reduction in self.reductions.items():
            self._folded[key].value[index] = reduction.start
            self._folded[key].steps[index] = 0

    def stepped(self, lanes: np.ndarray) -> None:
        """The envs with these indices have each taken a step of an episode."""
        for key, reduction in self.reductions.items():
            numbers = self._numbers(key, lanes)
            counts = ~np.isnan(numbers)
            counted = lanes[counts]
            value, steps = self._folded[key]
            value[counted] = reduction.fold(value[counted], numbers[counts])
            steps[counted] += 1
        if self._awaited and self._is_noting:
            self._note_keys(self._envs.step_infos(lanes.tolist()))

    def ended(self, index: int) -> dict[str, float]:
        """Call it before the env is reset."""
        try:
            success = self._envs.info_entry(index, SUCCESS)
        except EnvFault:
            self._warn(f"success_rate cannot read the info's {SUCCESS!r}, because it has no entry for each env.")
            success = ABSENT
        if success is ABSENT and not (self.reductions or self._gives_success):
            return {}
        folded = {key: [_Folded(value[index], steps[index])] for key, (value, steps) in self._folded.items()}
        return self._of_episode(folded, [success])

    def _numbers(self, key: str, lanes: np.ndarray) -> np.ndarray:
        """`_number` for each of these lanes."""
        column = self._envs.info_column(key)
        if column is None:
            return np.array([self._number(key, self._envs.info_entry(index, key), index) for index in lanes.tolist()])
        values = column.values[lanes]
        present = column.present[lanes]
        if present.any():
            self._awaited.discard(key)
        counts = present & np.isfinite(values)
        if (counts != present).any():
            first = np.argmax(counts != present)
            self._not_finite(key, values[first], int(lanes[first]))
        return np.where(counts, values > 0 if key == SUCCESS else values, np.float64("nan"))


class AgentInfoMetrics(InfoMetrics):
    """For multi-agent envs. Each agent's steps are reduced by themselves, and the agents are combined at the end."""

    def __init__(self, metrics: Mapping[str, str], warn: Callable[[str], None]) -> None:
        super().__init__(metrics, warn)
        self._folded: dict[int, dict[str, dict[Agent, _Folded]]] = {}  # by env, and then by key

    def began(self, index: int) -> None:
        self._folded[index] = defaultdict(dict)

    def stepped(self, index: int, infos: Mapping[Agent, Any]) -> None:
        """These are the infos of the agents that count, in one step of this env."""
        for key, reduction in self.reductions.items():
            by_agent = self._folded[index][key]
            for agent, info in infos.items():
                try:
                    number = self._number(key, info_entry(info, key), index)
                except EnvFault as fault:
                    raise EnvFault(index, f"for agent {agent!r}, {fault}") from None
                if not math.isnan(number):
                    value, steps = by_agent.get(agent, (reduction.start, 0))
                    by_agent[agent] = _Folded(reduction.fold(value, number), steps + 1)
        if self._awaited and self._is_noting:
            self._note_keys(infos.values())

    def ended(self, index: int, last_infos: Collection[Any]) -> dict[str, float]:
        folded = {key: list(self._folded[index][key].values()) for key in self.reductions}
        return self._of_episode(folded, [info_entry(info, SUCCESS) for info in last_infos])


def never_given(keys: Iterable[str], episodes: Sequence[Episode]) -> dict[str, str]:
    """Those of the keys that the runners of these episodes have never seen, each with what the infos had instead."""
    seen: set[str] = set()
    for episode in episodes:
        if episode.info_keys is None:
            return {}
        seen |= episode.info_keys
    return {key: _keys_in_words(key, seen) for key in keys if key not in seen}


def _keys_in_words(missing: str, keys: Iterable[str]) -> str:
    """What the infos have in place of the `missing` key."""
    known = sorted(keys)
    if not known:
        return "The infos have no keys."
    listed = ", ".join(known[:_MOST_KEYS]) + (", ..." if len(known) > _MOST_KEYS else "")
    return f"The infos' keys are {listed}.{suggestion(missing, known)}"


def _paths(info: Any, depth: int) -> Iterator[str]:
    """An info's keys as `info_metrics` would name them, less a vector env's own."""
    if not (depth and isinstance(info, Mapping)):
        return
    for key, value in info.items():
        if key == "final_info":
            yield from _paths(value, depth)
        elif isinstance(value, Mapping):
            yield from (f"{key}/{path}" for path in _paths(value, depth - 1))
        elif key != "final_obs" and not (str(key).startswith("_") and str(key)[1:] in info):
            yield str(key)
