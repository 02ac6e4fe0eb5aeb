"""Choosing among checkpoints whose costs have limits.

Training holds a cost near its limit. So many candidates are just over it, those earn the most, and on a few episodes
some of them seem to keep it. Taking the highest score that passes would select exactly these. Instead each candidate is
charged for the chance that its true cost breaks a limit, and episodes go where they are expected to improve the choice
most (the knowledge gradient).
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple, Self

import numpy as np

from ray_rl.core.costs import TOLERANCE, Cost, allowed, excess
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.best.arena import Unaffordable
from ray_rl.training.best.halving import Entrant, Halving

_BREAKING = 2.0  # stakes. So an even chance of breaking a limit is as bad as the worst score
_LEAST_SCENARIOS = 8  # for a winner, if there is room. Equal costs in fewer do not show that there is no noise
_MOST_SCENARIOS = 1024
_LUCKS = (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5)  # the outcomes of further scenarios that are weighed, in deviations


class _Estimate(NamedTuple):
    value: float
    error: float

    def chance_above(self, level: float) -> float:
        if not self.error:
            return float(self.value > level and not math.isclose(self.value, level))
        return 1 - NormalDist(self.value, self.error).cdf(level)

    def later(self, growth: float, luck: float) -> "_Estimate":
        """What it may become on `growth` times as many episodes."""
        error = self.error / math.sqrt(growth)
        return _Estimate(self.value + luck * math.sqrt(self.error**2 - error**2), error)


class _Standing(NamedTuple):
    """What the scenarios so far say of one candidate. A higher score is better."""

    score: _Estimate
    costs: dict[str, _Estimate]

    def later(self, growth: float, luck: float) -> "_Standing":
        costs = {key: cost.later(growth, -luck) for key, cost in self.costs.items()}
        return _Standing(self.score.later(growth, luck), costs)


@dataclass(frozen=True)
class _Scale:
    """Puts a score and the chance of breaking a limit on one scale."""

    limits: Mapping[str, float]
    worst: float  # of the candidates' scores
    stake: float  # their range, or the size of the highest if that is more

    @classmethod
    def of(cls, limits: Mapping[str, float], standings: list[_Standing]) -> Self:
        scores = [each.score.value for each in standings if math.isfinite(each.score.value)] or [0.0]
        return cls(limits, min(scores), max(max(scores) - min(scores), abs(max(scores))) or 1.0)

    def merit(self, standing: _Standing) -> float:
        """A candidate that seems to break a limit is below all that do not, and the lower the further over it is.

        Using the tolerance is charged for too, so that it is used only to gain as large a share of the score.
        """
        score = max(standing.score.value - standing.score.error, self.worst)
        costs = [(cost, self.limits[key]) for key, cost in standing.costs.items()]
        means = {key: Cost(limit=self.limits[key], value=cost.value) for key, cost in standing.costs.items()}
        if over := excess(means):
            return self.worst - self.stake * (_BREAKING + 1 + over)
        risk = 1 - math.prod(1 - cost.chance_above(allowed(limit)) for cost, limit in costs)
        in_tolerance = max(cost.chance_above(limit) for cost, limit in costs)
        return score - self.stake * (_BREAKING * risk + TOLERANCE * in_tolerance)


class Race(Halving):
    """It goes on until more scenarios could not change the winner, or the allowance is spent."""

    most_fresh = 400

    def _winner(self, entrants: list[Entrant], heir: Checkpoint | None) -> Entrant:
        entrants = sorted(entrants, key=lambda each: each.weights is not heir)  # of equals, the first wins
        with suppress(Unaffordable):
            while entrant := self._next_to_play(entrants):
                self._play(entrant, min(self._whole_groups(entrant.scenarios / 2), self._room_for(entrant)))
        standings = self._standings(entrants)
        scale = _Scale.of(self._limits, standings)
        ranks = [(scale.merit(each), each.score.value) for each in standings]
        return entrants[ranks.index(max(ranks))]

    def _next_to_play(self, entrants: list[Entrant]) -> Entrant | None:
        standings = self._standings(entrants)
        scale = _Scale.of(self._limits, standings)
        merits = [scale.merit(each) for each in standings]
        leader = entrants[merits.index(max(merits))]
        if leader.scenarios < _LEAST_SCENARIOS and self._room_for(leader):
            return leader

        gains = []
        for place, (entrant, standing) in enumerate(zip(entrants, standings, strict=True)):
            to_beat = max(merits[:place] + merits[place + 1 :], default=-math.inf)
            growth = 1 + self._room_for(entrant) / 2 / entrant.scenarios  # if it had half of what is left
            sign = -1 if entrant is leader else 1  # the choice changes if the leader falls behind, or another passes
            changes = {luck: sign * (scale.merit(standing.later(growth, luck)) - to_beat) for luck in _LUCKS}
            gain = sum(NormalDist().pdf(luck) * max(change, 0.0) for luck, change in changes.items())
            gains.append(gain if growth > 1 else 0.0)
        return entrants[gains.index(max(gains))] if max(gains) > 0 else None

    def _room_for(self, entrant: Entrant) -> int:
        """The further scenarios that it could play."""
        affordable = self._affordable(self._left_for_choosing(entrant.steps), entrant.steps)
        return min(affordable, max(self._whole_groups(_MOST_SCENARIOS) - entrant.scenarios, 0))

    def _standings(self, entrants: list[Entrant]) -> list[_Standing]:
        reference = max(entrants, key=lambda each: each.scenarios)
        variances = {}
        for key, limit in self._limits.items():
            variances[key] = _variance_at(limit, [each.costs[key] for each in entrants])
        standings = []
        for entrant in entrants:
            costs = {key: _cost(entrant.costs[key], variance) for key, variance in variances.items()}
            standings.append(_Standing(self._score(entrant, reference), costs))
        return standings

    def _score(self, entrant: Entrant, reference: Entrant) -> _Estimate:
        """As if it had played all the reference's scenarios, so that easy ones favour nobody."""
        leads = self._leads(entrant, reference)
        if not leads:
            return _Estimate(-math.inf, 0.0)
        level = self._sign * fmean(score for score in reference.scores if math.isfinite(score))
        return _Estimate(level + fmean(leads), math.sqrt(_variance(leads) / len(leads)))


def _cost(sums: list[float], least_variance: float) -> _Estimate:
    return _Estimate(fmean(sums), math.sqrt(max(_variance(sums), least_variance) / len(sums)))


def _variance_at(limit: float, candidates: list[list[float]]) -> float:
    """That of an episode's cost for a policy at the limit, if variance grows with the mean as it does for accidents.

    A candidate that has had no accident in a few episodes shows no variance of its own, and is not therefore safe.
    """
    size = sum(len(sums) * abs(fmean(sums)) for sums in candidates)
    spread = sum(len(sums) * _variance(sums) for sums in candidates)
    return abs(limit) * spread / size if size else 0.0


def _variance(values: list[float]) -> float:
    return float(np.var(values, ddof=1)) if min(values) < max(values) else 0.0
