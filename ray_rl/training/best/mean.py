"""A mean score with the costs that went with it, and when one is better than another."""

import math
from dataclasses import dataclass, field
from typing import Self

from ray_rl.core.costs import Costs, excess
from ray_rl.storage.schemas import Measured, Score

_CLEARLY = 3.0  # standard errors. The highest of twenty equal means is two above the rest

Merit = tuple[float, float]


@dataclass(frozen=True)
class Mean:
    value: float
    error: float = 0.0
    costs: Costs = field(default_factory=dict)

    @classmethod
    def of(cls, measured: Measured) -> Self:
        return cls(measured["value"], costs=measured.get("costs", {}))

    def as_score(self, metric: str) -> Score:
        score = Score(metric=metric, value=self.value)
        if self.costs:
            score["costs"] = dict(self.costs)
        return score

    def merit(self, sign: int) -> Merit:
        """More is better. The score counts only among those that keep their limits, or miss them by as much."""
        return -excess(self.costs), sign * self.value

    def is_clearly_above(self, other: "Mean", sign: int = 1) -> bool:
        if excess(self.costs) != excess(other.costs):
            return excess(self.costs) < excess(other.costs)
        return sign * (self.value - other.value) > _CLEARLY * math.hypot(self.error, other.error)
