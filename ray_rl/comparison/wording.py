"""Intervals as text, and the sentence that says whether a difference is real."""

import math
from dataclasses import dataclass

from ray_rl.core.intervals import CONFIDENCE, Interval

RETURN = "return"
_PLAIN_DECIMALS = range(-12, 7)  # beyond these, a number is written with an exponent


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`, in one metric."""

    first: str
    second: str
    metric: str
    interval: Interval
    strict: Interval  # wide enough that those of all the `pairs` hold at once
    pairs: int  # of contestants in the comparison
    count: int  # of the episodes that have the metric, for the contestant with fewer
    paired: bool
    steady: bool  # it was the same every time, so its spread says nothing of chance


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def figures(interval: Interval) -> list[str]:
    """The mean and its bounds, rounded so that the interval's width has two digits."""
    width = interval.high - interval.low
    if math.isfinite(width) and width > 1e-9 * abs(interval.mean):
        decimals = 1 - math.floor(math.log10(width))
        if decimals in _PLAIN_DECIMALS:
            return [f"{value:z,.{max(decimals, 0)}f}" for value in interval]
    return [f"{value:z,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:z,.6g}" for value in interval]


def with_bounds(interval: Interval, label: str = "") -> str:
    """As in `12.3 (8.1 to 16.5)`, without bounds that are not known."""
    if math.isnan(interval.mean):
        return "-"
    mean, low, high = figures(interval)
    if math.isinf(interval.high) or low == high:
        return mean
    return f"{mean} ({label}{low} to {high})"


def verdict(difference: Difference) -> str:
    """One sentence. It calls a difference real only if that allows for the number of pairs that were compared."""
    first, second, metric = difference.first, difference.second, difference.metric
    interval = difference.interval
    if math.isnan(interval.mean):
        return f"{first} and {second} cannot be compared in {metric}, since too few of their episodes have it."
    if math.isinf(interval.high):
        cause = "one episode cannot tell" if difference.count == 1 else "an infinite value hides"
        return f"{first} differs from {second} by {figures(interval)[0]} in {metric}, but {cause} whether that is real."
    if interval == (0, 0, 0):
        return _no_difference(difference)

    if interval.mean < 0:
        first, second = second, first
        interval = Interval(-interval.mean, -interval.high, -interval.low)
    lead = f"{first} leads {second} by" if metric == RETURN else f"{first} has a higher {metric} than {second}, by"
    size = with_bounds(interval, f"{CONFIDENCE:.0%} interval ")
    if not interval.excludes_zero:
        _, behind, ahead = figures(interval)
        return (
            f"There is no clear difference between {first} and {second}: the {metric} of {first} could be anywhere "
            f"from {behind.removeprefix('-')} lower to {ahead} higher."
        )
    if difference.steady and _sign_test(difference.count) * difference.pairs > 1 - CONFIDENCE:
        gap = f"{interval.mean:.6g}"
        return f"{lead} {gap} each time, but {difference.count} episodes are too few to tell whether that is real."
    if not difference.strict.excludes_zero:
        return f"{lead} {size}, but among {difference.pairs} pairs of contestants such a lead may be chance."
    if metric == RETURN:
        return f"{first} beats {second} by {size}: the difference is real."
    return f"{lead} {size}: the difference is real."


def _no_difference(difference: Difference) -> str:
    """The bound is the largest share of differing scenarios that so many draws could all have missed."""
    share = 1 - (1 - CONFIDENCE) ** (1 / difference.count)
    thing = "scenario" if difference.paired else "episode"
    return (
        f"{difference.first} and {difference.second} had the same {difference.metric} in all "
        f"{counted(difference.count, thing)}. They could still differ in up to {100 * share:.2g}% of others."
    )


def _sign_test(count: int) -> float:
    """The chance that the same one of two equals leads every time."""
    return 2 * 0.5**count
