"""The running statistics of each observation filter, for one column. Every array has the shape of one observation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

CLIP = 10.0  # no input is further from 0 than this

Moments = Mapping[str, np.ndarray]  # float64

_OUTLIER = 100  # standard deviations
_TAIL = 0.05  # the share of a batch's rows that may be outliers
_SAMPLE_ENTRIES = 1 << 16
_SAMPLE_ROWS = 256  # at least
_FLAG_STEP = 2.0
_TINY = 1e-15


class Filter(ABC):
    """An input is `(x - mean) * gain`, clipped to a limit."""

    @abstractmethod
    def initial(self, low: np.ndarray, high: np.ndarray) -> Moments:
        """For a column with these bounds, which may be infinite."""

    @abstractmethod
    def gain_and_limit(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def merged(self, moments: Moments, rows: np.ndarray, share: float) -> Moments:
        """The moments with `rows` among them, which are this share of all that has been seen."""


class MeanStdFilter(Filter):
    """The mean and the standard deviation of every row, except that a wild value counts as if it had been clipped."""

    def initial(self, low: np.ndarray, high: np.ndarray) -> Moments:
        return {"mean": np.zeros(low.shape), "var": np.ones(low.shape)}

    def gain_and_limit(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        return (moments["var"] + 1e-8) ** -0.5, np.full(moments["var"].shape, CLIP)

    def merged(self, moments: Moments, rows: np.ndarray, share: float) -> Moments:
        rows = rows.astype(np.float64)
        is_first = share == 1
        centre = np.median(rows, 0) if is_first else moments["mean"]
        std = 0.0 if is_first else np.sqrt(moments["var"])
        distance = np.abs(rows - centre)
        if (distance > _OUTLIER * std).any():
            usual = np.maximum(std, _without_the_tail(distance))
            wild = (distance > _OUTLIER * usual) & (usual > 0)
            rows = np.where(wild, rows.clip(centre - CLIP * usual, centre + CLIP * usual), rows)
        return _pooled(moments, rows.mean(0), rows.var(0), share)


class RobustFilter(Filter):
    """Statistics that do not depend on the units, that one value cannot ruin, and that leave flags small.

    The scale is the standard deviation, or `swing` if that is more: `E[d²] / E[|d|]`, where `d` is a row's distance
    from the mean of its batch. For a flag that is half its step however rare it is, and for a Gaussian it is 1.25 σ.
    An entry that has never varied is 0, and if it then does, it moves as a flag would.

    A row counts as no further out than `CLIP` scales, unless a twentieth of its batch is that far out too. An entry
    with no scale yet takes one from a few rows only if an earlier batch had such rows too.
    """

    def initial(self, low: np.ndarray, high: np.ndarray) -> Moments:
        bounded = np.isfinite(low) & np.isfinite(high)
        low = np.where(bounded, low, -1.0)
        high = np.where(bounded, high, 1.0)
        return {
            "mean": (low + high) / 2,
            "var": np.square((high - low) / 2),
            "swing": np.zeros(low.shape),
            "deviation": np.zeros(low.shape),  # E[|d|]
            "farthest": np.zeros(low.shape),  # from the mean, while the entry has no scale
        }

    def gain_and_limit(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        scale = self._scale(moments)
        return 1 / np.maximum(scale, _TINY), np.where(scale > _TINY, CLIP, _FLAG_STEP)

    def merged(self, moments: Moments, rows: np.ndarray, share: float) -> Moments:
        rows = _sample(rows).astype(np.float64, order="F")  # NumPy reduces fastest along contiguous memory
        is_first = share == 1
        centre = np.median(rows, 0) if is_first else moments["mean"]
        offsets = rows - centre
        distance = np.abs(offsets)
        farthest = distance.max(0)
        reach = np.zeros(farthest.shape) if is_first else CLIP * self._scale(moments)
        if (farthest > reach).any():
            reach = np.maximum(reach, 3 * _without_the_tail(distance))
            reach = np.where(reach > 0, reach, moments["farthest"])
            offsets = offsets.clip(-reach, reach)

        offset = offsets.mean(0)
        distance = np.abs(offsets - offset)
        var = np.square(distance).mean(0)
        deviation = (1 - share) * moments["deviation"] + share * distance.mean(0)
        square = (1 - share) * moments["deviation"] * moments["swing"] + share * var
        return {
            **_pooled(moments, centre + offset, var, share),
            "swing": square / np.where(deviation > 0, deviation, 1.0),
            "deviation": deviation,
            "farthest": np.where(reach > 0, moments["farthest"], farthest),
        }

    def _scale(self, moments: Moments) -> np.ndarray:
        return np.maximum(np.sqrt(moments["var"]), moments["swing"])


def _pooled(moments: Moments, mean: np.ndarray, var: np.ndarray, share: float) -> Moments:
    """Chan et al. 1979."""
    if share == 1:
        return {"mean": mean, "var": var}
    gap = mean - moments["mean"]
    return {
        "mean": moments["mean"] + share * gap,
        "var": (1 - share) * moments["var"] + share * var + share * (1 - share) * gap**2,
    }


def _without_the_tail(distance: np.ndarray) -> np.ndarray:
    """Each entry's greatest distance, once the greatest few are set aside."""
    rank = max(len(distance) - 1 - math.ceil(_TAIL * len(distance)), 0)
    return np.partition(distance, rank, 0)[rank]


def _sample(rows: np.ndarray) -> np.ndarray:
    """Enough of a wide batch's rows. Lanes take turns in them and are mostly even in number, so the stride is odd."""
    wanted = max(_SAMPLE_ENTRIES // max(rows[0].size, 1), _SAMPLE_ROWS)
    return rows[:: (len(rows) // wanted - 1) | 1] if len(rows) > 2 * wanted else rows
