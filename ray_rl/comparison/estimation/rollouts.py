"""A second opinion on a fit: the policy's episodes, pieced together from logged steps (Fonteneau et al. 2013).

A weighted mean of logged steps never leaves the log, so it can hide a policy that slowly drifts out of it. Here an
observation moves as a near logged one did, from where it is, and so a drift adds up.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ray_rl.comparison.estimation.log import Log
from ray_rl.comparison.estimation.regression import Neighbours

_EPISODES = 200
_CHOICES = 8  # of the nearest cells, from which a step is drawn
_RIDGE = 1e-3
_CHECKED_STEPS = 4000  # whose evidence is found


class Opinion(NamedTuple):
    value: float
    outside: float  # the share of its steps that no logged one is like


class Rollouts:
    def __init__(self, log: Log, regression: Neighbours, seed: int) -> None:
        self._log = log
        self._regression = regression
        self._seed = seed
        self._by_cell = np.argsort(regression.cell_of, kind="stable")
        self._cell_starts = regression.counts.cumsum() - regression.counts
        self._places = KDTree(self._points(log.observations))
        low, high = log.observations.min(0), log.observations.max(0)
        self._bounds = 2 * low - high, 2 * high - low

        moves = log.observations[log.place_of + 1] - log.observations[log.place_of]
        outcomes = np.column_stack([log.rewards, moves])
        features = regression.features.of_fitted[regression.cell_of]
        inner = np.ones(len(outcomes), bool)  # a table may lack what followed a termination
        inner[log.last_steps] = ~log.terminated
        gram = features[inner].T @ features[inner] + _RIDGE * np.eye(features.shape[1])
        centred = (outcomes - np.median(outcomes, 0)).astype(np.float32)
        coefficients = np.linalg.solve(gram, features[inner].T @ centred[inner]).astype(np.float32)
        self._smooth = regression.features.function(coefficients)
        self._rest = outcomes - features @ coefficients  # of each step's outcome, beyond the smooth fit
        donors = regression.donors(log)
        self._rest[:, 1:] = self._rest[donors, 1:]
        self._goes_on = log.goes_on[donors]

    def opinion(self, actions: np.ndarray) -> Opinion:
        """The policy does as it would at the nearest of the log's places, and `actions` has that for each."""
        log = self._log
        rng = np.random.default_rng(self._seed)
        observations = log.observations[np.resize(rng.permutation(log.first_places[log.from_start]), _EPISODES)]
        total = 0.0
        met = []
        for _ in range(log.horizon):
            _, places = self._places.query(self._points(observations), eps=1)
            scaled = self._regression.metric(np.concatenate([observations, actions[places]], 1))
            steps = self._near_steps(scaled, rng)
            outcomes = self._smooth(scaled) + self._rest[steps]
            total += outcomes[:, 0].clip(*log.reward_range).sum()
            met.append(scaled)
            observations = (observations + outcomes[:, 1:]).clip(*self._bounds)[self._goes_on[steps]]
            if not len(observations):
                break
        checked = rng.permutation(np.concatenate(met))[:_CHECKED_STEPS]
        return Opinion(float(total / _EPISODES), float(np.mean(self._regression.evidence_for(checked) < 1)))

    def _near_steps(self, scaled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, near = self._regression.nearest(scaled, _CHOICES)
        cells = near[np.arange(len(near)), rng.integers(near.shape[1], size=len(near))]
        return self._by_cell[self._cell_starts[cells] + rng.integers(self._regression.counts[cells])]

    def _points(self, observations: np.ndarray) -> np.ndarray:
        """Where observations lie, each beside the same action."""
        actions = np.repeat(self._log.actions[:1], len(observations), 0)
        return self._regression.metric(np.concatenate([observations, actions], 1)) @ self._regression.axes
