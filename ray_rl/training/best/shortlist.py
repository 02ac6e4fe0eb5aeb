"""Which of a run's weights stay in memory, to be candidates for `best`."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, cycle
from typing import TypeVar

from ray_rl.core.costs import overshoot
from ray_rl.training.best.mean import Mean

T = TypeVar("T")

# Shares over the limits. The contest may find a cost higher or lower than results did, since those were partly luck and
# may have come from exploring. So there are candidates at several distances, and always the one with the lowest cost.
_RUNGS = (0.0, -0.1, 0.05, -0.2, -0.05, 0.2, -0.4, math.inf)


def shortlist(weights: Sequence[T], mean_of: Callable[[T], Mean], sign: int, room: int) -> list[T]:
    """The best first, and of equals the earlier. Under limits, each rung in turn adds the best that is not over it."""
    left = sorted(weights, key=lambda each: mean_of(each).merit(sign), reverse=True)
    if len(left) <= room or not mean_of(left[0]).costs:
        return left[:room]

    def merit_under(rung: float, each: T) -> tuple[float, float]:
        mean = mean_of(each)
        return -max(overshoot(mean.costs), rung), sign * mean.value

    kept = [left.pop(0)]
    rungs = chain([-math.inf], cycle(_RUNGS))
    while len(kept) < room:
        rung = next(rungs)
        merits = [merit_under(rung, each) for each in left]
        kept.append(left.pop(merits.index(max(merits))))
    return kept
