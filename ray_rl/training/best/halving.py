"""Choosing among checkpoints by playing them on the same scenarios, and scoring the winner on others."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

import numpy as np

from ray_rl.core import Episode
from ray_rl.core.costs import Cost
from ray_rl.core.intervals import mean_interval
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.schemas import Confirmation, Score
from ray_rl.training.best.arena import Arena, Unaffordable
from ray_rl.training.best.mean import Mean

_CHOOSING = 0.75  # of the allowance. Confirming has the rest
_MOST_SCENARIOS = 64  # that a finalist plays
_STAGE_EPISODES = 128  # as the scenarios double, the field is halved to keep their product at this
_SMALL_FIELD = 5
_FEW = 8  # with fewer scenarios, a standard error is too rough to end a candidate's chances
_CLEARLY = 3.0  # standard errors, as are the next two
_MARGIN = 1.0
_FIRM_MARGIN = 2.0
_LEAST_FRESH = 4
_OVERDRAFT = 2.0  # times the allowance, up to which fresh episodes go on if they turn out longer than expected
_FIRST_FRESH = 1 << 24  # the number of a scenario that choosing never reaches


@dataclass(eq=False)
class Entrant:
    weights: Checkpoint
    steps: float  # that the envs take for one of its scenarios
    scenarios: int = 0  # that it has played
    scores: list[float] = field(default_factory=list)  # of each episode, as are its costs
    costs: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


class Halving:
    """Successive halving. The favourite loses only to a rival that leads it by a margin, larger if it is `firm`."""

    most_fresh = 100

    def __init__(self, arena: Arena, *, firm: bool) -> None:
        self._arena = arena
        self._expected_steps = arena.expected_length * arena.games
        self._firm = firm
        self._sign = arena.score.sign
        self._limits = arena.limits
        self._first_stage = self._whole_groups(2)
        self._least_fresh = self._whole_groups(_LEAST_FRESH)
        self._played = 0  # scenarios, by those that are still in

    def choose(self, needed: list[Checkpoint], others: Iterator[Checkpoint], heir: Checkpoint | None) -> Entrant | None:
        """The winner, or None if the allowance does not cover the `needed`, of which the first is the favourite.

        `others` enter in their order, while there is room. The `heir` wins if no scenario tells it from the winner.
        """
        entrants = [Entrant(weights, self._expected_steps) for weights in needed]
        favourite = entrants[0]
        alone = self._least_fresh * self._expected_steps
        with_a_rival = alone + 2 * self._first_stage * self._expected_steps
        left = self._arena.allowance.left()
        if left < with_a_rival:
            return favourite if len(needed) == 1 and left >= alone else None
        if len(needed) == 1:
            rival = next(others, None)
            if rival is None:
                return favourite
            others = chain([rival], others)

        try:
            for entrant in entrants:
                self._play(entrant, self._first_stage)
        except Unaffordable:
            return None
        with suppress(Unaffordable):
            self._admit(entrants, others)
        return self._winner(entrants, heir)

    def confirm(self, winner: Entrant) -> Score | None:
        """Its score on scenarios that nobody has played. Whatever that is, it does not change the choice.

        Their number is fixed beforehand. Playing until the allowance ended would favour short episodes.
        """
        arena = self._arena
        try:
            if not winner.scores and self._fresh_for(winner) >= self._least_fresh + self._first_stage:
                self._play(winner, self._first_stage)  # its length was only a guess
            episodes, _ = arena.play(winner.weights, _FIRST_FRESH, self._fresh_for(winner), _OVERDRAFT)
        except Unaffordable:
            return None
        known = [score for score in map(arena.score, episodes) if math.isfinite(score)]
        if len(known) < _LEAST_FRESH:
            return None
        mean, low, high = mean_interval(known, rate=arena.score.is_rate)
        score = Mean(mean, costs=self._confirmed_costs(episodes)).as_score(arena.score.metric)
        score["confirmation"] = Confirmation(episodes=len(known), low=low, high=high)
        return score

    def unconfirmed(self, winner: Entrant) -> Score | None:
        """Its mean on the scenarios that chose it, if it has played any."""
        known = [score for score in winner.scores if math.isfinite(score)]
        if not known:
            return None
        costs = {key: Cost(limit=limit, value=fmean(winner.costs[key])) for key, limit in self._limits.items()}
        return Mean(fmean(known), costs=costs).as_score(self._arena.score.metric)

    def _winner(self, entrants: list[Entrant], heir: Checkpoint | None) -> Entrant:
        """Of those that have played the first stage, among which the favourite comes first."""
        favourite = entrants[0]
        self._played = self._first_stage
        standing = self._ranked(entrants, favourite)
        with suppress(Unaffordable):
            while going_on := self._next_stage(standing, favourite):
                standing = going_on

        winner = standing[0]
        margin = _FIRM_MARGIN if self._firm and self._played >= _FEW else _MARGIN
        if favourite in standing and self._lead(winner, favourite) < margin:
            winner = favourite
        heirs = [each for each in standing if each.weights is heir and self._are_alike([each, winner])]
        return heirs[0] if heirs else winner

    def _confirmed_costs(self, episodes: list[Episode]) -> dict[str, Cost]:
        costs = {}
        for key, limit in self._limits.items():
            mean, low, high = mean_interval([episode.info[key] for episode in episodes])
            costs[key] = Cost(limit=limit, value=mean, low=low, high=high)
        return costs

    def _fresh_for(self, winner: Entrant) -> int:
        affordable = self._affordable(self._arena.allowance.left(), max(winner.steps, self._expected_steps))
        return max(min(affordable, self._whole_groups(self.most_fresh)), self._least_fresh)

    def _admit(self, entrants: list[Entrant], others: Iterator[Checkpoint]) -> None:
        """The first stage takes up to half of what there is for choosing, or more if the field would be small."""
        allowance = self._arena.allowance
        for weights in others:
            dearest = max(each.steps for each in entrants)
            room = allowance.left(_CHOOSING / 2)
            if len(entrants) < _SMALL_FIELD:
                room = max(room, allowance.left() - self._least_fresh * dearest)
            if room < self._first_stage * dearest:
                return
            entrant = Entrant(weights, dearest)
            self._play(entrant, self._first_stage)
            entrants.append(entrant)

    def _next_stage(self, standing: list[Entrant], favourite: Entrant) -> list[Entrant]:
        """Those that go on, ranked after as many scenarios again. There are none if the contest is over."""
        top = standing[0]
        if self._played >= _MOST_SCENARIOS or self._are_alike(standing):
            return []
        going_on = [each for each in standing if self._played < _FEW or self._lead(top, each) < _CLEARLY]
        if favourite in going_on[2:] and self._lead(top, favourite) < _CLEARLY:
            going_on.remove(favourite)
            going_on.insert(1, favourite)
        going_on = going_on[: max(_STAGE_EPISODES // (2 * self._played), 2)]

        dearest = max(each.steps for each in going_on)
        left = self._left_for_choosing(dearest)
        while len(going_on) > 2 and self._played * sum(each.steps for each in going_on) > left / 2:
            going_on.pop()
        count = min(self._played, self._affordable(left, len(going_on) * dearest))
        if len(going_on) < 2 or count < 1:
            return []
        for entrant in going_on:
            self._play(entrant, count)
        self._played += count
        return self._ranked(going_on, favourite)

    def _left_for_choosing(self, winners_steps: float) -> float:
        allowance = self._arena.allowance
        return min(allowance.left(_CHOOSING), allowance.left() - self._least_fresh * winners_steps)

    def _play(self, entrant: Entrant, count: int) -> None:
        episodes, steps = self._arena.play(entrant.weights, entrant.scenarios, count)
        entrant.steps = (entrant.scenarios * entrant.steps + count * steps) / (entrant.scenarios + count)
        entrant.scenarios += count
        entrant.scores += map(self._arena.score, episodes)
        for key in self._limits:
            entrant.costs[key] += [episode.info[key] for episode in episodes]

    def _ranked(self, entrants: list[Entrant], favourite: Entrant) -> list[Entrant]:
        def merit(entrant: Entrant) -> tuple[float, bool]:
            known = [score for score in entrant.scores if not math.isnan(score)]
            return (self._sign * float(np.mean(known)) if known else -math.inf), entrant is favourite

        return sorted(entrants, key=merit, reverse=True)

    def _lead(self, one: Entrant, other: Entrant) -> float:
        """By how many standard errors `one` is ahead, over the scenarios that both have played."""
        leads = self._leads(one, other)
        if len(leads) < 2 or np.mean(leads) <= 0:
            return 0.0
        error = np.std(leads, ddof=1) / math.sqrt(len(leads))
        # A lead in just one scenario is exactly one standard error, which rounding must not hide.
        return round(float(np.mean(leads) / error), 6) if error else math.inf

    def _leads(self, one: Entrant, other: Entrant) -> list[float]:
        pairs = zip(one.scores, other.scores, strict=False)
        return [self._sign * (ours - theirs) for ours, theirs in pairs if math.isfinite(ours - theirs)]

    def _are_alike(self, entrants: list[Entrant]) -> bool:
        first = entrants[0].scores
        return self._played >= _FEW and all(np.array_equal(each.scores, first, equal_nan=True) for each in entrants)

    def _affordable(self, steps: float, of_each: float) -> int:
        """How many scenarios these steps pay for, in whole groups."""
        group = self._arena.group
        return max(math.floor(steps / of_each / group), 0) * group

    def _whole_groups(self, scenarios: float) -> int:
        return math.ceil(scenarios / self._arena.group) * self._arena.group
