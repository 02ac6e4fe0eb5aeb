"""Fitted Q evaluation (Le, Voloshin and Yue 2019), without a discount and up to a horizon.

With `h` steps left, `Q_h(s, a)` is fitted to `r + Q_{h-1}(s', π(s'))` over the logged steps. The estimate is the mean
of `Q_horizon(s, π(s))` over the episodes' first observations.
"""

import numpy as np
from scipy.sparse import csr_array

from ray_rl.comparison.estimation.estimate import FEW_STEPS, Estimate
from ray_rl.comparison.estimation.log import Log
from ray_rl.comparison.estimation.regression import Regression
from ray_rl.comparison.estimation.rollouts import Opinion

_SPANS = 30  # Q changes slowly with the steps that are left, so it is smoothed for so many ranges of them
_MOST_LEVERAGE = 0.5
_LEAST_SCALE = 0.3  # of the returns' size, for a log whose episodes all earned much the same


def evaluate(log: Log, regression: Regression, actions: np.ndarray, second_opinion: Opinion | None) -> Estimate:
    """`actions` are the policy's, at each of the log's places. A table is exact, and needs no second opinion."""
    return _Evaluation(log, regression, actions).estimate(second_opinion)


class _Evaluation:
    def __init__(self, log: Log, regression: Regression, actions: np.ndarray) -> None:
        self._log = log
        self._regression = regression
        cell_of = regression.cell_of
        places = np.arange(len(actions))
        stand_ins = np.empty_like(places)
        stand_ins[log.place_of + 1] = cell_of
        stand_ins[log.place_of] = cell_of
        self._lookup = regression.look_up(log.pairs(places, actions), stand_ins)

        self._starts = log.first_places[log.from_start]
        self._rewards = np.bincount(cell_of, log.rewards) / regression.counts
        self._donors = regression.donors(log)
        self._goes_on = log.goes_on[self._donors]
        self._next_places = log.place_of[self._donors] + 1
        going = cell_of[self._goes_on]
        where = going.astype(np.int32), self._next_places[self._goes_on].astype(np.int32)
        self._leads_to = csr_array((1 / regression.counts[going], where), shape=(len(self._rewards), len(places)))
        self._transitions = self._leads_to @ self._lookup.weights  # from cell to cell

        between = log.horizon - 1
        spans = min(between, _SPANS)
        self._span_of = np.r_[0, 1 + np.arange(between) * spans // max(between, 1), spans + 1]  # by the steps left
        self._spans = spans + 2

    def estimate(self, second_opinion: Opinion | None) -> Estimate:
        """Each correction adds to the rewards what the weighted means miss of a smooth fit of the last Q."""
        weights = self._lookup.weights
        missed = np.zeros((weights.shape[0], self._spans))
        values = []
        for _ in range(self._regression.corrections + 1):
            rewards = self._rewards[:, None] + self._leads_to @ missed
            q = self._backward(rewards)
            values.append(np.mean(weights[self._starts] @ q[:, -1] + missed[self._starts, -1]))
            at_cells, at_places = self._regression.smoothed(q, self._lookup)
            missed = at_places - weights @ at_cells
        before, _ = self._regression.smoothed(rewards + self._transitions @ q, self._lookup)

        visits = self._forward()
        untried = self._share_of_episodes(self._lacking(1))
        value = float(np.clip(values[-1], *self._log.possible_returns))
        second_opinion = second_opinion or Opinion(values[-1], outside=0.0)
        earlier_fits = [values[max(len(values) - back, 0)] for back in (3, 2)]  # a table has only its one
        others = [*earlier_fits, second_opinion.value]
        returns = self._log.returns[self._log.from_start]
        return Estimate(
            value=value,
            influence=self._influence(visits, before, at_places),
            gaps=np.array(others) - values[-1],
            scale=max(float(np.ptp(returns)), _LEAST_SCALE * float(np.abs(returns).mean())),
            unknown=untried * float(np.ptp([*returns, value])),
            blur=self._regression.blur * (value - self._log.own_return()[0]),
            thin=max(self._share_of_steps(self._lacking(FEW_STEPS), visits), second_opinion.outside),
            untried=untried,
        )

    def _backward(self, rewards: np.ndarray) -> np.ndarray:
        """`[cells, spans]`: the mean Q in each span. `rewards` are by the span of the Q that follows them."""
        by_span = np.ascontiguousarray(rewards.T)
        sums = np.zeros_like(by_span)
        q = np.zeros(len(rewards))
        for span, next_span in zip(self._span_of[:-1], self._span_of[1:], strict=True):
            q = by_span[span] + self._transitions @ q
            sums[next_span] += q
        return sums.T / np.bincount(self._span_of)

    def _forward(self) -> np.ndarray:
        """`[cells, spans]`: how often an episode of the policy meets each cell, by the span of the Q that follows."""
        visits = np.zeros((self._spans, len(self._rewards)))
        chances = self._lookup.weights.T @ self._at_the_start()
        onward = self._transitions.T
        for span in self._span_of[-2::-1]:
            visits[span] += chances
            chances = onward @ chances
        return visits.T

    def _influence(self, visits: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """An episode moves the estimate by its start, and by each step's error times the policy's reliance on it.

        This is the first-order effect of fitting again without the episode, and so what a bootstrap over episodes
        approaches (Hao et al. 2021). A step pulls the fit toward itself, and its error is enlarged to undo that.
        """
        log = self._log
        cell_of = self._regression.cell_of
        errors = log.rewards[:, None] + self._goes_on[:, None] * after[self._next_places] - before[cell_of]
        leverage = np.minimum(1 / self._regression.evidence, _MOST_LEVERAGE)
        reliance = visits / (self._regression.counts * (1 - leverage))[:, None]
        influence = np.bincount(log.episode_of[self._donors], np.sum(reliance[cell_of] * errors, 1), len(log.episodes))
        first = after[self._starts, -1]
        influence[log.from_start] += (first - first.mean()) / len(first)
        return influence - influence.mean()

    def _at_the_start(self) -> np.ndarray:
        return np.bincount(self._starts, minlength=self._leads_to.shape[1]) / len(self._starts)

    def _lacking(self, steps: int) -> np.ndarray:
        """The places where fewer logged steps are like the policy's. What follows a time limit is nobody's step."""
        log = self._log
        lacking = self._lookup.evidence < steps
        lacking[(log.first_places + log.lengths)[log.timed_out]] = False
        return lacking

    def _share_of_steps(self, places: np.ndarray, visits: np.ndarray) -> float:
        met = self._at_the_start() + self._leads_to.T @ visits[:, 1:].sum(1)
        return float(met[places].sum() / met.sum())

    def _share_of_episodes(self, places: np.ndarray) -> float:
        """The chance that an episode meets any of these places."""
        if not places.any():
            return 0.0
        at_once = self._leads_to @ places
        elsewhere = self._leads_to.multiply(~places).tocsr() @ self._lookup.weights
        later = np.zeros(len(at_once))
        for _ in range(self._log.horizon - 1):
            later = at_once + elsewhere @ later
        return float(self._at_the_start() @ np.where(places, 1, self._lookup.weights @ later))
