"""One estimate of a mean return: its interval, and whether the log covers enough for it to mean anything."""

from dataclasses import dataclass, field

import numpy as np

from ray_rl.core.intervals import CONFIDENCE, Interval, mean_interval

FEW_STEPS = 10  # a pair that fewer logged steps are like is thinly covered
MOST_THIN = 0.1
MOST_UNTRIED = 0.1


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: np.ndarray  # how far each episode has moved it
    drift: np.ndarray = field(default_factory=lambda: np.zeros(2))  # how far from it the two fits before the last were
    unknown: float = 0.0  # how much the `untried` episodes could change it, if they end anywhere that logged ones do
    thin: float = 0.0  # the share of the policy's steps that are thinly covered
    untried: float = 0.0  # the share of its episodes with a step that no logged one is like

    @property
    def strays(self) -> bool:
        return self.thin > MOST_THIN or self.untried > MOST_UNTRIED

    def interval(self, confidence: float = CONFIDENCE) -> Interval:
        """That of a mean over episodes with the same influences, widened by what more episodes would not average out."""
        _, low, high = mean_interval(self.value + len(self.influence) * self.influence, confidence=confidence)
        margin = float(np.abs(self.drift).max()) + self.unknown
        return Interval(self.value, min(low, self.value) - margin, max(high, self.value) + margin)

    def minus(self, other: "Estimate") -> "Estimate":
        """Episode by episode, so that what moves both alike drops out."""
        influence = self.influence - other.influence
        unknown = self.unknown + other.unknown if influence.any() else 0.0
        return Estimate(self.value - other.value, influence, self.drift - other.drift, unknown)
