"""Drawing in proportion to weights that keep changing."""

import math

import numpy as np

_FAN = 16  # a wide tree has few levels, and each level costs a few NumPy calls whatever its width


class SumTree:
    """Every sum is worked out afresh from its children, so no rounding error builds up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = math.ceil(size / _FAN)
            self._levels.append(np.zeros((size, _FAN)))
        self.weights = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[indices] = weights
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // _FAN
            parents.reshape(-1)[indices] = children[indices].sum(1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Never an index whose weight is 0. The total must be above 0."""
        nodes = np.zeros(count, np.int64)
        rows = np.arange(count)
        left = rng.random(count) * self.total
        for level in reversed(self._levels):
            children = level[nodes]
            sums = children.cumsum(1)
            left = np.minimum(left, np.nextafter(sums[:, -1], 0))
            child = (sums > left[:, None]).argmax(1)
            left = np.maximum(left - (sums[rows, child] - children[rows, child]), 0)
            nodes = nodes * _FAN + child
        return nodes
