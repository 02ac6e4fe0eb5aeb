"""Confidence intervals of a mean and of a difference of means. docs/evaluation.md has their measured coverage.

They are formulas, so the same values always give the same interval. Values that are NaN are left out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """An estimate and its bounds. One value gives infinite bounds, and no value gives NaN for all three."""

    mean: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def is_rate(values: ArrayLike) -> bool:
    """Whether the values are successes and failures: both 0 and 1, and nothing else."""
    return set(np.unique(_known(values))) == {0, 1}


def mean_interval(values: ArrayLike, *, rate: bool = False, confidence: float = CONFIDENCE) -> Interval:
    """Wilson's interval for a rate, and otherwise Student's, lengthened on the side of the longer tail.

    Equal values give an interval of no width, unless `rate` says that each could have been either 0 or 1.
    """
    known = _known(values)
    if known.size and (rate or is_rate(known)):
        return _wilson(known, confidence)
    return _skewed_student(known, confidence)


def student_interval(values: ArrayLike, confidence: float = CONFIDENCE) -> Interval:
    """For values that are near normal, such as means of many episodes."""
    known = _known(values)
    count = known.size
    if count == 0:
        return Interval(math.nan, math.nan, math.nan)
    if count == 1 or not np.isfinite(known).all():
        return Interval(sum(known.tolist()) / count, -math.inf, math.inf)
    if known.min() == known.max():
        value = float(known[0])
        return Interval(value, value, value)
    mean = float(known.mean())
    margin = _quantile(confidence, count - 1) * float(known.std(ddof=1)) / math.sqrt(count)
    return Interval(mean, mean - margin, mean + margin)


def paired_difference(
    first: ArrayLike, second: ArrayLike, *, rate: bool = False, confidence: float = CONFIDENCE
) -> Interval:
    """The mean of `first - second`, which have a value for each scenario. If they never differ, it is exactly 0."""
    both = np.array([first, second], float)
    with np.errstate(invalid="ignore"):
        differences = _known(both[0] - both[1])
    if differences.any() and (rate or is_rate(both)):
        return _bonett_price(differences, confidence)
    return _skewed_student(differences, confidence)


def unpaired_difference(
    first: ArrayLike, second: ArrayLike, *, rate: bool = False, confidence: float = CONFIDENCE
) -> Interval:
    """The difference of two independent means. The margins of their own intervals add as variances do (MOVER)."""
    rate = rate or is_rate(np.concatenate([_known(first), _known(second)]))
    one = mean_interval(first, rate=rate, confidence=confidence)
    other = mean_interval(second, rate=rate, confidence=confidence)
    mean = one.mean - other.mean
    below = math.hypot(one.mean - one.low, other.high - other.mean)
    above = math.hypot(one.high - one.mean, other.mean - other.low)
    return Interval(mean, mean - below, mean + above)


def _known(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    return array[~np.isnan(array)]


def _quantile(confidence: float, degrees_of_freedom: float = math.inf) -> float:
    """How many standard errors an interval reaches to each side: Student's, or by default the normal distribution's."""
    from scipy.special import stdtrit  # late, because it takes a few tenths of a second

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def _skewed_student(values: np.ndarray, confidence: float) -> Interval:
    """A sample that has missed a long tail has both a mean and a spread that are too small, so Student's interval falls
    short on that side. It gains the Cornish-Fisher term, skewness * (2 t² + 1) / (6 √n) standard errors. The other side
    is not shortened, since a small sample's skewness is mostly noise.
    """
    mean, low, high = plain = student_interval(values, confidence)
    count = values.size
    if count < 3 or not 0 < high - low < math.inf:
        return plain
    deviation = float(values.std(ddof=1))
    skewness = float(np.sum(((values - mean) / deviation) ** 3)) * count / ((count - 1) * (count - 2))
    t = _quantile(confidence, count - 1)
    tail = skewness * (2 * t**2 + 1) * deviation / (6 * count)
    return Interval(mean, low + min(tail, 0), high + max(tail, 0))


def _wilson(outcomes: np.ndarray, confidence: float) -> Interval:
    count = outcomes.size
    share = float(outcomes.mean())
    z = _quantile(confidence)
    centre = (count * share + z**2 / 2) / (count + z**2)
    margin = z * math.sqrt(count * share * (1 - share) + z**2 / 4) / (count + z**2)
    low = 0.0 if share == 0 else centre - margin
    high = 1.0 if share == 1 else centre + margin
    return Interval(share, low, high)


def _bonett_price(differences: np.ndarray, confidence: float) -> Interval:
    """The normal interval of a difference of paired rates, after one more win for each side."""
    count = differences.size + 2
    wins = (np.count_nonzero(differences > 0) + 1) / count
    losses = (np.count_nonzero(differences < 0) + 1) / count
    centre = float(wins - losses)
    margin = _quantile(confidence) * math.sqrt((wins + losses - centre**2) / count)
    return Interval(float(differences.mean()), max(centre - margin, -1.0), min(centre + margin, 1.0))
