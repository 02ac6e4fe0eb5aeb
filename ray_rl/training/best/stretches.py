"""What training's episodes say of the weights that played them.

A result's mean lags the weights, and so peaks when they may have collapsed already. Here the run is cut into stretches,
and the weights at the start of each are credited with the episodes that followed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ray_rl.core import Episode
from ray_rl.core.costs import Cost
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.best.mean import Mean, Merit
from ray_rl.training.best.shortlist import shortlist
from ray_rl.training.score import EpisodeScore

_SHARE = 0.05  # of the iterations so far, which a stretch lasts at least
_LEAST_NOISELESS = 3  # episodes. They are few, and longer stretches would leave a run few candidates
_MOST_EPISODES = 100  # that are scored in one iteration


class Credited(NamedTuple):
    weights: Checkpoint
    mean: Mean


@dataclass(frozen=True)
class _Sums:
    played: int = 0  # episodes, of which `count` are in the sums
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    costs: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: "_Sums") -> "_Sums":
        costs = {key: self.costs.get(key, 0.0) + other.costs.get(key, 0.0) for key in {**self.costs, **other.costs}}
        return _Sums(
            played=self.played + other.played,
            count=self.count + other.count,
            total=self.total + other.total,
            squares=self.squares + other.squares,
            costs=costs,
        )

    def mean(self, limits: Mapping[str, float]) -> Mean:
        value = self.total / self.count
        variance = max(self.squares / self.count - value * value, 0.0)
        costs = {key: Cost(limit=limit, value=self.costs[key] / self.count) for key, limit in limits.items()}
        return Mean(value, math.sqrt(variance / max(self.count - 1, 1)), costs)


class Stretches:
    """A stretch has at least `least_episodes`. The weights of the `kept` best ones stay in memory.

    If it is `lagged`, an iteration's episodes are played by the weights that the one before it began with.
    """

    def __init__(
        self, score: EpisodeScore, limits: Mapping[str, float], least_episodes: int, kept: int, *, lagged: bool
    ) -> None:
        self._score = score
        self._limits = limits
        self._least_episodes = least_episodes
        self._kept = kept
        self._lagged = lagged
        self._last: Checkpoint | None = None  # that the last iteration ended with
        self._has_noiseless = False
        self.forget()

    def forget(self) -> None:
        self.leaders: list[Credited] = []  # the best first
        self._merits: dict[int, Merit] = {}  # of each stretch, by its first iteration
        self._start: Checkpoint | None = None
        self._iterations = 0
        self._open = _Sums()
        self._closed = _Sums()

    def add(self, snapshot: Checkpoint, episodes: Sequence[Episode]) -> None:
        """Count an iteration, which ended with the weights of `snapshot`."""
        if not self._has_noiseless and self._limits and any(episode.noiseless for episode in episodes):
            self._has_noiseless = True
            self.forget()
        self._open += self._sums_of(episodes)
        self._iterations += 1
        next_to_play = self._last if self._lagged and self._last else snapshot
        self._last = snapshot
        start = self._start or next_to_play
        self._start = start
        is_long = next_to_play.iteration - start.iteration + 1 >= _SHARE * self._iterations
        if self._has_enough(self._open) and is_long:
            self.credit(start, self._open.mean(self._limits))
            self._start = next_to_play
            self._closed = self._open
            self._open = _Sums()

    def weights_changed(self, snapshot: Checkpoint) -> None:
        """A stretch that is about to begin does so with these."""
        if self._last and self._last.iteration == snapshot.iteration:
            self._last = snapshot
        if self._start and self._start.iteration == snapshot.iteration:
            self._start = snapshot

    def credit(self, weights: Checkpoint, mean: Mean) -> None:
        self._merits[weights.iteration] = mean.merit(self._score.sign)
        newest_first = [Credited(weights, mean), *self.leaders]
        self.leaders = shortlist(newest_first, lambda each: each.mean, self._score.sign, self._kept)

    @property
    def newest(self) -> Mean | None:
        """The mean of the latest episodes, if there are any."""
        sums = self._open if self._has_enough(self._open) else self._open + self._closed
        return sums.mean(self._limits) if sums.count else None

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

    def merit_at(self, iteration: int) -> Merit:
        """How good the stretch with this iteration was, where more is better."""
        earlier = [start for start in self._merits if start <= iteration]
        return self._merits[max(earlier)] if earlier else (-math.inf, -math.inf)

    def _sums_of(self, episodes: Sequence[Episode]) -> _Sums:
        """Where some episodes are played without exploring, only those count, as they do for a limit."""
        counted = [episode for episode in episodes if episode.noiseless] if self._has_noiseless else episodes
        scored = [(score, each) for each in counted[-_MOST_EPISODES:] if math.isfinite(score := self._score(each))]
        return _Sums(
            played=len(episodes),
            count=len(scored),
            total=sum(score for score, _ in scored),
            squares=sum(score * score for score, _ in scored),
            costs={key: sum(episode.info[key] for _, episode in scored) for key in self._limits},
        )

    def _has_enough(self, sums: _Sums) -> bool:
        if self._has_noiseless:
            return sums.played >= self._least_episodes and sums.count >= _LEAST_NOISELESS
        return sums.count >= self._least_episodes
