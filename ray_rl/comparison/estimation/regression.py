"""How a value that is known at the logged pairs of observation and action is found at any other pair.

Equal pairs make one *cell*. A pair's value is a weighted mean of cells' values. Such a fit cannot diverge however often
it is repeated (Gordon 1995), as a linear one does over hundreds of undiscounted steps.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.special import softmax

from ray_rl.comparison.estimation.features import Features, Metric
from ray_rl.comparison.estimation.log import Log, is_tabular

_COMMON = 5  # steps in a cell
_RARE_SHARE = 0.05  # of the steps, that may be in smaller cells for a table to do
_MOST_CENTRES = 400
_FEWEST_CENTRES = 10
_STEPS_FOR_A_CENTRE = 50
_NEIGHBOURS = 16
_AXES = 10  # along which neighbours are sought
_FALL_OFF = 3.0  # of a neighbour's log-weight, from the pair to the farthest one
_NEWTON_STEPS = 4
_DAMPING = 0.8
_SLACK = 0.01  # which keeps the weights finite for a pair that its neighbours do not surround
_LIGHTEST = 0.002  # neighbour that is worth its time


class Lookup(NamedTuple):
    """Some pairs, as a regression sees them."""

    weights: csr_array  # [pairs, cells], and each row adds up to 1
    evidence: np.ndarray  # about how many logged steps are like each
    features: np.ndarray | None = None


class Regression(ABC):
    corrections: int  # how often a fit is made again, with the error of the last one's weighted means taken off
    blur: float  # the share of a policy's effect that is allowed for as an error, however well the fits agree
    evidence: np.ndarray  # for each cell

    def __init__(self, cell_of: np.ndarray) -> None:
        self.cell_of = cell_of  # for each step
        self.counts = np.bincount(cell_of)

    def donors(self, log: Log) -> np.ndarray:
        """For each step, the one that shows what follows it. That is itself, unless it was the last at a time limit.

        Such an end may have been a real one, and a table seldom has the next observation. So a like step stands in.
        """
        donors = np.arange(len(self.cell_of))
        lacking = log.last_steps[log.timed_out]
        others = np.delete(donors, lacking)
        if not (len(lacking) and len(others)):
            return donors
        others = others[np.argsort(self.cell_of[others], kind="stable")]
        counts = np.bincount(self.cell_of[others], minlength=len(self.counts))
        cells = self._most_like(self.cell_of[lacking], np.flatnonzero(counts))
        order = np.argsort(cells, kind="stable")
        order = order[counts[cells[order]] > 0]
        cells = cells[order]
        in_turn = np.arange(len(cells)) % counts[cells]
        donors[lacking[order]] = others[(counts.cumsum() - counts)[cells] + in_turn]
        return donors

    def _most_like(self, cells: np.ndarray, among: np.ndarray) -> np.ndarray:
        return cells

    @abstractmethod
    def look_up(self, pairs: np.ndarray, stand_ins: np.ndarray) -> Lookup:
        """`stand_ins` has a cell for each pair, in case no other is nearer."""

    @abstractmethod
    def smoothed(self, values: np.ndarray, lookup: Lookup) -> tuple[np.ndarray, np.ndarray]:
        """A fit of each column of `[cells, n]` values: at the cells, and at the pairs that were looked up."""


def regression_for(log: Log, rng: np.random.Generator) -> Regression:
    pairs = log.pairs(log.place_of, log.actions)
    keys, firsts, cell_of, counts = np.unique(_keys(pairs), return_index=True, return_inverse=True, return_counts=True)
    repeats = counts[counts < _COMMON].sum() <= _RARE_SHARE * len(pairs)
    if repeats or is_tabular(log.module_spec):
        return Table(keys, cell_of)
    return Neighbours(log, pairs, firsts, cell_of, rng)


class Table(Regression):
    """For a log that has the same few pairs again and again. It assumes nothing about a pair that it lacks."""

    corrections = 0
    blur = 0.0

    def __init__(self, keys: np.ndarray, cell_of: np.ndarray) -> None:
        super().__init__(cell_of)
        self._keys = keys
        self.evidence = self.counts

    def look_up(self, pairs: np.ndarray, stand_ins: np.ndarray) -> Lookup:
        keys = _keys(pairs)
        nearest = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        found = self._keys[nearest] == keys
        cells = np.where(found, nearest, stand_ins)
        weights = _rows(np.ones((len(pairs), 1)), cells[:, None], len(self.counts))
        return Lookup(weights, np.where(found, self.counts[cells], 0))

    def smoothed(self, values: np.ndarray, lookup: Lookup) -> tuple[np.ndarray, np.ndarray]:
        return values, lookup.weights @ values


class Neighbours(Regression):
    """A mean of the nearest cells. That blurs, as noise in the env would, and a smooth fit shows by how much."""

    corrections = 3
    blur = 0.1

    def __init__(
        self, log: Log, pairs: np.ndarray, firsts: np.ndarray, cell_of: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`firsts` has a step of each cell."""
        self.metric = Metric(log, pairs, rng)
        cells = self.metric(pairs[firsts])
        _, axes = np.linalg.eigh(np.cov(cells, rowvar=False))
        self.axes = axes[:, -_AXES:].astype(np.float32)
        order = KDTree(cells @ self.axes).indices  # with near cells near in memory, a backup is faster
        super().__init__(np.argsort(order)[cell_of])
        cells = cells[order]
        self._points = cells @ self.axes
        self._tree = KDTree(self._points)

        centres = int(np.clip(len(pairs) // _STEPS_FOR_A_CENTRE, _FEWEST_CENTRES, _MOST_CENTRES))
        self.features = Features(cells, self.counts, log.actions.shape[1], centres, rng)
        self.evidence = _evidence(self.features.of_fitted)

    def look_up(self, pairs: np.ndarray, stand_ins: np.ndarray) -> Lookup:
        scaled = self.metric(pairs)
        points = scaled @ self.axes
        distances, cells = self.nearest(scaled, _NEIGHBOURS)
        reach = distances[:, -1, None, None].astype(np.float32) + np.float32(1e-9)
        weights = _balanced((self._points[cells] - points[:, None]) / reach, self.counts[cells])
        weights = np.where(weights < _LIGHTEST, 0, weights).astype(float)
        weights /= weights.sum(1, keepdims=True)
        features = self.features(scaled)
        return Lookup(_rows(weights, cells, len(self.counts)), _evidence(features), features)

    def smoothed(self, values: np.ndarray, lookup: Lookup) -> tuple[np.ndarray, np.ndarray]:
        mean = np.average(values, 0, self.counts)
        of_cells = self.features.of_fitted
        coefficients = of_cells.T @ ((values - mean) * self.counts[:, None]).astype(np.float32)
        return mean + of_cells @ coefficients, mean + lookup.features @ coefficients

    def nearest(self, scaled: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and the numbers of so many cells, for pairs that have been through `metric`."""
        ranks = range(1, min(count, len(self.counts)) + 1)
        return self._tree.query(scaled @ self.axes, ranks, eps=1)

    def _most_like(self, cells: np.ndarray, among: np.ndarray) -> np.ndarray:
        return among[KDTree(self._points[among]).query(self._points[cells])[1]]

    def evidence_for(self, scaled: np.ndarray) -> np.ndarray:
        return _evidence(self.features(scaled))


def _balanced(offsets: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Positive weights under which the `[pairs, neighbours, axes]` offsets have a mean near 0.

    A linear function is then found without error. Of all such weights these have the most entropy (Gupta, Gray and
    Olshen 2006), and Newton's method finds them.
    """
    prior = np.log(counts, dtype=np.float32) - _FALL_OFF * np.square(offsets).sum(2)
    slack = _SLACK * np.eye(offsets.shape[2], dtype=np.float32)
    tilt = np.zeros((len(offsets), offsets.shape[2], 1), np.float32)
    weights = softmax(prior, 1)
    for _ in range(_NEWTON_STEPS):
        mean = weights[:, None] @ offsets
        centred = offsets - mean
        covariance = (centred * weights[..., None]).mT @ centred
        tilt -= _DAMPING * np.linalg.solve(covariance + slack, mean.mT + _SLACK * tilt)
        weights = softmax(prior + (offsets @ tilt)[..., 0], 1)
    return weights


def _evidence(features: np.ndarray) -> np.ndarray:
    return 1 / np.einsum("ij,ij->i", features, features)


def _keys(pairs: np.ndarray) -> np.ndarray:
    """Each row as one value that can be sorted."""
    rows = np.ascontiguousarray(pairs + 0.0)  # which turns -0 into 0
    return rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]


def _rows(weights: np.ndarray, cells: np.ndarray, width: int) -> csr_array:
    starts = np.arange(len(weights) + 1, dtype=np.int32) * weights.shape[1]
    matrix = csr_array((weights.ravel(), cells.ravel().astype(np.int32), starts), shape=(len(weights), width))
    matrix.eliminate_zeros()
    return matrix
