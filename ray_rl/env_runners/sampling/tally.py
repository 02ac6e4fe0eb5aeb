"""A few sums and ranges over a policy's steps, from which the driver can tell why a run is not learning."""

from dataclasses import dataclass

import numpy as np

from ray_rl.core.fragment import Steps
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.masks import MASK

_STEPS_AT_ONCE = 512  # on fewer, NumPy's calls would cost more than their arithmetic
_SAMPLED_ROWS = 64
_NARROW = 32  # entries in a row; NumPy reduces so few far faster if each one's values are contiguous


@dataclass(frozen=True)
class Range:
    """The values that each entry of an array has had. Its arrays have that array's shape."""

    low: np.ndarray
    high: np.ndarray
    usual: np.ndarray  # the size of its large values, leaving out the rare ones

    @classmethod
    def of(cls, rows: np.ndarray) -> "Range":
        sizes = np.sort(np.abs(_some_of(rows)), 0)
        second_largest = sizes[-2:][0]
        if rows[0].size <= _NARROW:
            rows = np.asfortranarray(rows)
        return cls(rows.min(0), rows.max(0), second_largest)

    def __add__(self, other: "Range") -> "Range":
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return Range(low, high, np.maximum(self.usual, other.usual))


@dataclass(frozen=True)
class Modes:
    """Sums, for each entry of a stored action, over the steps that left a choice. A mode is an action without noise."""

    steps: int
    total: np.ndarray
    squares: np.ndarray
    noise: np.ndarray  # of the distances from the mode to the action that was taken, each counted as at most 1

    def __add__(self, other: "Modes") -> "Modes":
        return Modes(
            steps=self.steps + other.steps,
            total=self.total + other.total,
            squares=self.squares + other.squares,
            noise=self.noise + other.noise,
        )


@dataclass(frozen=True)
class Tally:
    steps: int
    modes: Modes
    endings: int  # of an agent's episode
    reward_total: float
    rewards: Range
    paid_midway: bool  # a step that ended no episode had a reward
    observations: dict[str, Range]  # of the columns that hold numbers, which images and choices do not
    observations_vary: bool

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            steps=self.steps + other.steps,
            modes=self.modes + other.modes,
            endings=self.endings + other.endings,
            reward_total=self.reward_total + other.reward_total,
            rewards=self.rewards + other.rewards,
            paid_midway=self.paid_midway or other.paid_midway,
            observations={name: own + other.observations[name] for name, own in self.observations.items()},
            observations_vary=self.observations_vary or other.observations_vary,
        )


class Tallier:
    """Holds one policy's fragments until they have enough steps to be worth counting."""

    def __init__(self, module_spec: ModuleSpec) -> None:
        self._actions = module_spec.actions
        self._observations = module_spec.observations
        self._held: list[Steps] = []
        self._steps = 0

    def add(self, steps: Steps) -> Tally | None:
        self._held.append(steps)
        self._steps += int(np.count_nonzero(steps["valid"]))
        if self._steps < _STEPS_AT_ONCE:
            return None
        tally = self._tally()
        self._held = []
        self._steps = 0
        return tally

    def _tally(self) -> Tally:
        held = self._held
        reward = self._rows([steps["reward"] for steps in held])
        ended = self._rows([steps["terminated"] | steps["truncated"] for steps in held])
        ranges = {}
        varying = []
        for name, leaf in self._observations.leaves.items():
            columns = [steps["inputs"]["obs"][name] for steps in held]
            if leaf.dtype is np.float32 and not leaf.image:
                ranges[name] = Range.of(self._rows(columns))
                varying.append(not np.array_equal(ranges[name].low, ranges[name].high))
            else:
                varying.append(self._varies(columns))
        return Tally(
            steps=self._steps,
            modes=self._modes(),
            endings=int(np.count_nonzero(ended)),
            reward_total=float(reward.sum(dtype=np.float64)),
            rewards=Range.of(reward),
            paid_midway=bool(reward[~ended].any()),
            observations=ranges,
            observations_vary=any(varying),
        )

    def _modes(self) -> Modes:
        actions = self._actions
        masks = self._observations.masks
        taken = self._rows([steps["action"] for steps in self._held])
        modes = actions.choose(self._rows([steps["action_dist_inputs"] for steps in self._held]), None)
        if actions.dtype is np.float32:  # all that lies beyond a bound is the same action
            taken = actions.features(taken)
            modes = actions.features(modes)
        if masks.source:
            legal = self._rows([steps["inputs"]["obs"][MASK] for steps in self._held])
            had_a_choice = legal.sum(1) > len(masks.choices)
            taken = taken[had_a_choice]
            modes = modes[had_a_choice]
        modes = modes.astype(np.float64)
        noise = np.minimum(np.abs(taken - modes), 1.0)
        return Modes(len(modes), modes.sum(0), np.square(modes).sum(0), noise.sum(0))

    def _varies(self, columns: list[np.ndarray]) -> bool:
        """By a sample of the longest fragment's steps, since images are large."""
        pairs = zip(columns, self._held, strict=True)
        column, steps = max(pairs, key=lambda pair: np.count_nonzero(pair[1]["valid"]))
        times, lanes = _some_of(np.argwhere(steps["valid"])).T
        rows = column[times, lanes]
        return bool((rows != rows[0]).any())

    def _rows(self, columns: list[np.ndarray]) -> np.ndarray:
        """The valid steps of one column of each fragment, `[steps, ...]`."""
        rows = np.concatenate([column.reshape(-1, *column.shape[2:]) for column in columns])
        if len(rows) == self._steps:
            return rows
        return rows[np.concatenate([steps["valid"].ravel() for steps in self._held])]


def _some_of(rows: np.ndarray) -> np.ndarray:
    """Rows at an odd interval, so that they do not all come from one of an even number of lanes."""
    return rows[:: (len(rows) // _SAMPLED_ROWS) | 1]
