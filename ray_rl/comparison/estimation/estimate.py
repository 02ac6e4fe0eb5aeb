"""One estimate of a mean return: its interval, and whether the log covers enough for it to mean anything."""

from dataclasses import dataclass, field

import numpy as np

from ray_rl.core.intervals import CONFIDENCE, Interval, mean_interval

FEW_STEPS = 10  # a pair that fewer logged steps are like is thinly covered
MOST_THIN = 0.1
MOST_UNTRIED = 0.1
MOST_DISAGREEMENT = 1 / 3  # of the range of the logged returns
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: np.ndarray  # how far each episode has moved it
    gaps: np.ndarray = field(default_factory=lambda: np.zeros(3))  # to the two fits before the last, and to rollouts
    scale: float = 0.0  # the range of returns that the gaps are judged by
    unknown: float = 0.0  # how much the `untried` episodes could change it, if they end anywhere that logged ones do
    blur: float = 0.0  # the part of its lead over the log's own return that interpolation may have got wrong
    thin: float = 0.0  # the share of the policy's steps that are thinly covered
    untried: float = 0.0  # the share of its episodes with a step that no logged one is like

    @property
    def strays(self) -> bool:
        return self.thin > MOST_THIN or self.untried > MOST_UNTRIED

    @property
    def disagreement(self) -> float:
        return float(np.abs(self.gaps).max())

    @property
    def is_withheld(self) -> bool:
        return self.strays or self.disagreement > MOST_DISAGREEMENT * self.scale

    def interval(self, confidence: float = CONFIDENCE) -> Interval:
        """That of a mean over episodes with the same influences, widened by what more of them would not cancel."""
        _, low, high = mean_interval(self.value + len(self.influence) * self.influence, confidence=confidence)
        margin = self.disagreement + self.unknown + abs(self.blur)
        return Interval(self.value, min(low, self.value) - margin, max(high, self.value) + margin)

    def minus(self, other: "Estimate") -> "Estimate":
        """Episode by episode, so that what moves both alike drops out."""
        influence = self.influence - other.influence
        value = self.value - other.value
        if max(abs(value), np.abs(influence).max()) <= _ROUNDING * abs(self.value):
            return Estimate(0.0, np.zeros_like(influence))
        return Estimate(
            value, influence, self.gaps - other.gaps, unknown=self.unknown + other.unknown, blur=self.blur - other.blur
        )
