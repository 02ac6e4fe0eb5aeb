"""What training's episodes say of the weights that played them.

A result's mean lags the weights, and so peaks when they may have collapsed already. Here the run is cut into stretches,
and the weights at the start of each are credited with the episodes that followed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ray_rl.core import Episode
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.score import EpisodeScore

_SHARE = 0.05  # of the iterations so far, which a stretch lasts at least
_MOST_EPISODES = 100  # that are scored in one iteration
_CLEARLY = 3.0  # standard errors. The highest of twenty equal means is two above the rest


class Mean(NamedTuple):
    value: float
    error: float = 0.0

    def is_clearly_above(self, other: "Mean", sign: int = 1) -> bool:
        return sign * (self.value - other.value) > _CLEARLY * math.hypot(self.error, other.error)


class Credited(NamedTuple):
    weights: Checkpoint
    mean: Mean


@dataclass(frozen=True)
class _Sums:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.count + other.count, self.total + other.total, self.squares + other.squares)

    @property
    def mean(self) -> Mean:
        value = self.total / self.count
        variance = max(self.squares / self.count - value * value, 0.0)
        return Mean(value, math.sqrt(variance / max(self.count - 1, 1)))


class Stretches:
    """A stretch has at least `least_episodes`. The weights of the `kept` best ones stay in memory."""

    def __init__(self, score: EpisodeScore, least_episodes: int, kept: int) -> None:
        self._score = score
        self._least_episodes = least_episodes
        self._kept = kept
        self.forget()

    def forget(self) -> None:
        self.leaders: list[Credited] = []  # the best first
        self._means: dict[int, float] = {}  # of each stretch, by its first iteration
        self._start: Checkpoint | None = None
        self._iterations = 0
        self._open = _Sums()
        self._closed = _Sums()

    def add(self, snapshot: Checkpoint, episodes: Sequence[Episode]) -> None:
        """Count an iteration, which ended with the weights of `snapshot`."""
        scores = [score for score in map(self._score, episodes[-_MOST_EPISODES:]) if math.isfinite(score)]
        self._open += _Sums(len(scores), sum(scores), sum(score * score for score in scores))
        self._iterations += 1
        start = self._start or snapshot
        self._start = start
        is_long = snapshot.iteration - start.iteration + 1 >= _SHARE * self._iterations
        if self._has_enough(self._open) and is_long:
            self.credit(start, self._open.mean)
            self._start = snapshot
            self._closed = self._open
            self._open = _Sums()

    def weights_changed(self, snapshot: Checkpoint) -> None:
        """A stretch that is about to begin does so with these."""
        if self._start and self._start.iteration == snapshot.iteration:
            self._start = snapshot

    def credit(self, weights: Checkpoint, mean: Mean) -> None:
        self._means[weights.iteration] = mean.value
        newest_first = [Credited(weights, mean), *self.leaders]
        self.leaders = sorted(newest_first, key=lambda each: -self._score.sign * each.mean.value)[: self._kept]

    @property
    def newest(self) -> Mean | None:
        """The mean of the latest episodes, if there are any."""
        sums = self._open if self._has_enough(self._open) else self._open + self._closed
        return sums.mean if sums.count else None

    @property
    def settled(self) -> Mean | None:
        """`newest`, once it rests on enough episodes."""
        return self.newest if self._closed.count or self._has_enough(self._open) else None

    @property
    def fallen_from(self) -> Credited | None:
        """The best stretch, if the latest episodes are clearly worse."""
        now = self.settled
        if now and self.leaders and self.leaders[0].mean.is_clearly_above(now, self._score.sign):
            return self.leaders[0]
        return None

    def merit_at(self, iteration: int) -> float:
        """How good the stretch with this iteration was, where more is better."""
        earlier = [start for start in self._means if start <= iteration]
        return self._score.sign * self._means[max(earlier)] if earlier else -math.inf

    def _has_enough(self, sums: _Sums) -> bool:
        return sums.count >= self._least_episodes
