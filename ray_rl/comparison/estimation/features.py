"""Smooth functions of an observation and an action, fitted by ridge regression in closed form."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag

from ray_rl.comparison.estimation.log import Log

_RIDGE = 0.01
_FLATTEST = 1e-5  # eigenvalue of the centres' kernel. Flatter directions are rounding errors
_UNTRIED = 4  # one in so many centres gets another pair's action
_BLOCK = 8192  # rows that are worked on at once
_TAIL = 0.005  # the share of a column, at each end, that has no say in its scale
_FARTHEST = 30.0  # scales from the middle

# For finding how much each column matters
_LOOKAHEADS = (1, 3, 10, 30)
_ROUNDS = 3
_ROUGH_CENTRES = 150
_ROUGH_RIDGE = 0.1
_ROUGH_STEPS = 20_000
_PROBES = 500
_NUDGE = 0.1
_LEAST_FOR_ACTIONS = 0.15


class Features:
    """A constant, a pair's own numbers, and a Matérn kernel at some centres (Williams and Seeger 2001).

    They are orthonormal over the fitted pairs, ridge included. So a regression is one product, and a pair's squared
    length is its leverage: about one over the number of logged steps that are like it. Some centres have actions that
    were taken elsewhere, since only a feature that reaches beyond the log can show that the log has nothing there.
    """

    def __init__(
        self,
        pairs: np.ndarray,
        counts: np.ndarray,
        action_width: int,
        centres: int,
        rng: np.random.Generator,
        ridge: float = _RIDGE,
    ) -> None:
        self._centres = pairs[rng.choice(len(pairs), min(centres, len(pairs)), replace=False)]
        untried = self._centres[::_UNTRIED, -action_width:]
        untried[:] = pairs[rng.choice(len(pairs), len(untried)), -action_width:]

        eigenvalues, vectors = np.linalg.eigh(self._kernel(self._centres.astype(float)))
        kept = eigenvalues > _FLATTEST
        basis = block_diag(np.eye(1 + pairs.shape[1]), vectors[:, kept] / np.sqrt(eigenvalues[kept]))
        raw = self._raw(pairs)
        gram = np.zeros((len(basis), len(basis)))
        for start in range(0, len(raw), _BLOCK):
            block = raw[start : start + _BLOCK] * np.sqrt(counts[start : start + _BLOCK, None], dtype=float)
            gram += block.T @ block
        factor = np.linalg.cholesky(basis.T @ gram @ basis + ridge * np.eye(basis.shape[1]))
        self._whitening = np.linalg.solve(factor, basis.T).T.astype(np.float32)
        self.of_fitted = raw @ self._whitening

    def __call__(self, pairs: np.ndarray) -> np.ndarray:
        return self._raw(pairs) @ self._whitening

    def function(self, coefficients: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The features times these coefficients, in one small product."""
        of_raw = self._whitening @ coefficients
        return lambda pairs: self._raw(pairs) @ of_raw

    def _raw(self, pairs: np.ndarray) -> np.ndarray:
        width = 1 + pairs.shape[1]
        raw = np.ones((len(pairs), width + len(self._centres)), np.float32)
        raw[:, 1:width] = pairs
        for start in range(0, len(pairs), _BLOCK):
            raw[start : start + _BLOCK, width:] = self._kernel(pairs[start : start + _BLOCK])
        return raw

    def _kernel(self, pairs: np.ndarray) -> np.ndarray:
        centres = self._centres.astype(pairs.dtype)
        squares = np.square(pairs).sum(1)[:, None] + np.square(centres).sum(1) - 2 * pairs @ centres.T
        distances = np.sqrt(squares.clip(min=0))
        return (1 + distances) * np.exp(-distances)


class Metric:
    """Rescales pairs so that near ones lead to like rewards, whatever their units, and whatever else the log holds."""

    def __init__(self, log: Log, pairs: np.ndarray, rng: np.random.Generator) -> None:
        self._middle = np.median(pairs, 0).astype(float)
        self._scale = _scales(pairs)
        self._weights = _relevance(log, self._standard(pairs), rng)
        of_actions = self._weights[-log.actions.shape[1] :]
        of_actions[:] = of_actions.clip(min=_LEAST_FOR_ACTIONS)  # a log that never varies cannot show their effect

    def __call__(self, pairs: np.ndarray) -> np.ndarray:
        return self._standard(pairs) * self._weights

    def _standard(self, pairs: np.ndarray) -> np.ndarray:
        return ((pairs - self._middle) / self._scale).clip(-_FARTHEST, _FARTHEST).astype(np.float32)


def _scales(pairs: np.ndarray) -> np.ndarray:
    """`E[d²] / E[|d|]` of the distance from the mean, which stays half a flag's step however rare the flag is.

    A column that never varies gets a scale on which any other value is far away.
    """
    pairs = pairs.astype(float)
    low, high = np.quantile(pairs, [_TAIL, 1 - _TAIL], 0)
    typical = np.where(low < high, pairs.clip(low, high), pairs)
    distances = np.abs(typical - typical.mean(0))
    varies = np.ptp(typical, 0) > 0
    spread = np.square(distances).mean(0) / np.where(varies, distances.mean(0), 1)
    return np.where(varies, spread, 0.01 * np.maximum(np.abs(low), 1))


def _relevance(log: Log, pairs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A weight for each column, from how much a fit of the coming rewards changes with it. Their squares add up to 1.

    Each round's fit uses the last one's weights (Radhakrishnan et al. 2024).
    """
    width = pairs.shape[1]
    weights = np.full(width, width**-0.5, np.float32)
    steps = rng.permutation(len(pairs))[:_ROUGH_STEPS]
    pairs = pairs[steps]
    targets = _coming_rewards(log)[steps]
    targets = targets[:, targets.std(0) > 1e-9 * np.abs(targets).max()]
    if not targets.size:
        return weights
    targets = ((targets - targets.mean(0)) / targets.std(0)).astype(np.float32)
    probes = pairs[:_PROBES]
    for _ in range(_ROUNDS):
        features = Features(
            pairs * weights, np.ones(len(pairs)), log.actions.shape[1], _ROUGH_CENTRES, rng, _ROUGH_RIDGE
        )
        coefficients = features.of_fitted.T @ targets
        before = features(probes * weights) @ coefficients
        changes = []
        for nudge in _NUDGE * np.eye(width, dtype=np.float32):
            after = features((probes + nudge) * weights) @ coefficients
            changes.append(np.square(after - before).mean(0) + 1e-20)
        shares = np.sqrt((changes / np.sum(changes, 0)).mean(1))
        weights = np.sqrt(shares / shares.sum())
    return weights


def _coming_rewards(log: Log) -> np.ndarray:
    """`[steps, lookaheads]`: the mean reward of the next few steps. None follows a termination."""
    so_far = np.concatenate([[0.0], log.rewards.cumsum()])
    steps = np.arange(len(log.rewards))[:, None]
    last = log.last_steps[log.episode_of]
    ends = np.minimum(steps + _LOOKAHEADS, last[:, None] + 1)
    counted = np.where(log.goes_on[last, None], ends - steps, _LOOKAHEADS)
    return (so_far[ends] - so_far[steps]) / counted
