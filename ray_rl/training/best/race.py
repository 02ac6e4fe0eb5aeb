"""Choosing among checkpoints whose costs have limits.

Training holds a cost near its limit. So many candidates are just over it, those earn the most, and on a few episodes
some of them seem to keep it. Taking the highest score that passes would select exactly these. Instead each candidate is
charged for the chance that its true cost breaks a limit, and episodes go to those that may yet be the best.
"""

import math
from contextlib import suppress
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from ray_rl.core.costs import TOLERANCE, Cost, allowed, excess
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.best.arena import Unaffordable
from ray_rl.training.best.halving import Entrant, Halving
from ray_rl.training.best.mean import Merit

_BREAKING = 2.0  # stakes. So an even chance of breaking a limit is as bad as the worst score
_LEAST_SCENARIOS = 8  # for a winner, if there is room. Equal costs in fewer do not show that there is no noise
_MOST_SCENARIOS = 1024
_SURE = 0.01  # a chance that is small enough to stop at
_HOPE = 1.0  # standard errors by which a rival may be better than it seems


class _Estimate(NamedTuple):
    value: float
    error: float

    def chance_above(self, level: float) -> float:
        if not self.error:
            return float(self.value > level and not math.isclose(self.value, level))
        return 1 - NormalDist(self.value, self.error).cdf(level)


class _Standing(NamedTuple):
    """What the scenarios so far say of one candidate."""

    entrant: Entrant
    merit: Merit  # if it were chosen now
    hope: Merit  # if more scenarios went its way
    risk: float  # the chance that it breaks a limit


class Race(Halving):
    """The leader and its most hopeful rival play on, until no rival has a hope or the allowance is spent."""

    most_fresh = 400

    def _winner(self, entrants: list[Entrant], heir: Checkpoint | None) -> Entrant:
        entrants = sorted(entrants, key=lambda each: each.weights is not heir)  # of equals, the first wins
        with suppress(Unaffordable):
            while turn := self._next_turn(self._standings(entrants)):
                self._play(*turn)
        return max(self._standings(entrants), key=lambda each: each.merit).entrant

    def _next_turn(self, standings: list[_Standing]) -> tuple[Entrant, int] | None:
        """Who plays, and how many more scenarios."""
        leader = max(standings, key=lambda each: each.merit)
        rivals = [each for each in standings if each is not leader and each.hope > leader.merit]
        rivals.sort(key=lambda each: each.hope, reverse=True)
        contenders = [each.entrant for each in (leader, *rivals) if each.entrant.scenarios < _MOST_SCENARIOS]
        is_tested = leader.entrant.scenarios >= _LEAST_SCENARIOS and not _SURE < leader.risk < 1 - _SURE
        if not contenders or (is_tested and not rivals):
            return None
        entrant = min(contenders[:2], key=lambda each: each.scenarios)
        affordable = self._affordable(self._left_for_choosing(entrant.steps), entrant.steps)
        count = min(self._whole_groups(entrant.scenarios / 2), affordable)
        return (entrant, count) if count else None

    def _standings(self, entrants: list[Entrant]) -> list[_Standing]:
        reference = max(entrants, key=lambda each: each.scenarios)
        scores = [self._score(each, reference) for each in entrants]
        known = [score.value for score in scores if math.isfinite(score.value)] or [0.0]
        stake = max(max(known) - min(known), abs(max(known))) or 1.0
        variances = {
            key: _variance_at(limit, [each.costs[key] for each in entrants]) for key, limit in self._limits.items()
        }

        standings = []
        for entrant, score in zip(entrants, scores, strict=True):
            costs = {key: _cost(entrant.costs[key], variance) for key, variance in variances.items()}
            hoped = {key: _Estimate(cost.value - _HOPE * cost.error, cost.error / 2) for key, cost in costs.items()}
            standing = _Standing(
                entrant,
                merit=self._merit(score.value - score.error, costs, stake),
                hope=self._merit(score.value + _HOPE * score.error, hoped, stake),
                risk=self._risk(costs),
            )
            standings.append(standing)
        return standings

    def _merit(self, score: float, costs: dict[str, _Estimate], stake: float) -> Merit:
        """Using the tolerance is charged for too, so that it is used only to gain as large a share of the score."""
        means = {key: Cost(limit=self._limits[key], value=cost.value) for key, cost in costs.items()}
        over = max(cost.chance_above(self._limits[key]) for key, cost in costs.items())
        return -excess(means), score - stake * (_BREAKING * self._risk(costs) + TOLERANCE * over)

    def _risk(self, costs: dict[str, _Estimate]) -> float:
        return 1 - math.prod(1 - cost.chance_above(allowed(self._limits[key])) for key, cost in costs.items())

    def _score(self, entrant: Entrant, reference: Entrant) -> _Estimate:
        """As if it had played all the reference's scenarios, so that easy ones favour nobody. More is better."""
        leads = self._leads(entrant, reference)
        if not leads:
            return _Estimate(-math.inf, 0.0)
        level = self._sign * fmean(score for score in reference.scores if math.isfinite(score))
        error = float(np.std(leads, ddof=1)) / math.sqrt(len(leads)) if len(leads) > 1 else 0.0
        return _Estimate(level + fmean(leads), error)


def _cost(sums: list[float], least_variance: float) -> _Estimate:
    return _Estimate(fmean(sums), math.sqrt(max(_variance(sums), least_variance) / len(sums)))


def _variance_at(limit: float, candidates: list[list[float]]) -> float:
    """That of an episode's cost for a policy at the limit, if variance grows with the mean as it does for accidents.

    A candidate that has had no accident in a few episodes shows no variance of its own, and is not therefore safe.
    """
    size = sum(len(sums) * abs(fmean(sums)) for sums in candidates)
    spread = sum(len(sums) * _variance(sums) for sums in candidates)
    return abs(limit) * spread / size if size else 0.0


def _variance(sums: list[float]) -> float:
    return float(np.var(sums, ddof=1)) if min(sums) < max(sums) else 0.0
