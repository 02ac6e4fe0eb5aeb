"""How one policy's return has gone: whether it has risen above its first episodes', or fallen from its best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ray_rl.core import Episode
from ray_rl.training.results import returns_of

_IMPROVED = 0.25  # by this share of the range of the first returns, if that is less than a sure difference
_SURE = 3.0  # standard errors
_BLOCK = 20  # the fewest episodes whose mean is compared with the best
_LOST = 0.5  # the share of its gain whose loss is a fall
_BLOCKS_DOWN = 10  # in a row, before the fall counts as lasting


class Block(NamedTuple):
    """The returns of consecutive episodes."""

    mean: float
    error: float  # the mean's standard error

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Block":
        return cls(float(np.mean(returns)), float(np.std(returns, ddof=1)) / math.sqrt(len(returns)))

    def surely_above(self, other: "Block") -> bool:
        return self.mean - other.mean > _SURE * math.hypot(self.error, other.error)


class Beginning:
    """A new policy's first episodes, which show what acting at random earns."""

    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._returns: list[float] = []
        self._goal = math.inf  # the mean return that counts as better
        self.mean_return = math.nan
        self.mean_length = math.nan
        self.improved = False  # at any time since

    def add(self, episodes: Sequence[Episode], recent_mean: float) -> None:
        if len(self._returns) >= 2:
            self.improved = self.improved or recent_mean > self._goal
            return
        self._returns += returns_of(self._policy, episodes)  # with long episodes, they come over several iterations
        if len(self._returns) >= 2:
            first = Block.of(self._returns)
            self.mean_return = first.mean
            self.mean_length = float(np.mean([episode.length for episode in episodes]))
            self._goal = first.mean + min(_IMPROVED * np.ptp(self._returns), _SURE * first.error)


class Fall:
    """Compares each block of episodes with the best one.

    A new policy's return may dip before it rises, so it can lose only what it has gained. What a loaded policy has
    gained is not known, and is taken to be the size of its return.
    """

    def __init__(self, *, new: bool) -> None:
        self._new = new
        self._returns: list[float] = []
        self._blocks_down = 0
        self._first: Block | None = None
        self.best = Block(-math.inf, 0.0)
        self.latest = self.best

    @property
    def is_lasting(self) -> bool:
        return self._blocks_down >= _BLOCKS_DOWN

    def add(self, returns: Sequence[float]) -> None:
        """An iteration's returns, which are never split between blocks."""
        self._returns += returns
        if len(self._returns) < _BLOCK:
            return
        self.latest = Block.of(self._returns)
        self._returns = []
        self._first = self._first or self.latest
        self.best = max(self.best, self.latest, key=lambda block: block.mean - block.error)
        gain = abs(self.best.mean)
        if self._new:
            gain = self.best.mean - self._first.mean if self.best.surely_above(self._first) else math.inf
        is_down = self.best.mean - self.latest.mean > _LOST * gain and self.best.surely_above(self.latest)
        self._blocks_down = self._blocks_down + 1 if is_down else 0
