"""Reward normalisation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ray_rl.core import Fragment

LARGEST_REWARD = 10.0


@dataclass(frozen=True)
class RewardScale:
    """The root mean square of the running discounted return, over the whole run.

    Rewards divided by it give values of order 1 in any env. The standard deviation, which other libraries use,
    is near 0 wherever the return hardly varies, and would make the rewards huge. So would this scale where rewards are
    very rare, so it is raised until none exceeds `LARGEST_REWARD`. Unlike clipping, that keeps their ratios.
    """

    count: float = 0.0
    mean_square: float = 0.0
    largest: float = 0.0  # the size of the largest reward so far
    running: dict[int, np.ndarray] = field(default_factory=dict)  # by runner: each lane's discounted return so far

    @property
    def value(self) -> float:
        return max(float(np.sqrt(self.mean_square)), self.largest / LARGEST_REWARD) or 1.0

    def updated(self, fragments: Mapping[int, Fragment], gamma: float) -> "RewardScale":
        """The scale once each runner's fragment has been counted."""
        count = self.count
        total = self.mean_square * self.count
        largest = self.largest
        carried = dict(self.running)
        for runner, fragment in fragments.items():
            valid = fragment.steps["valid"]
            decay = np.where(valid, gamma * ~fragment.steps["first"], 1.0)
            returns = np.where(valid, fragment.steps["reward"], 0.0).astype(np.float64)
            largest = max(largest, float(np.abs(returns).max(initial=0.0)))
            running = carried.get(runner, np.zeros(0))[: valid.shape[1]]  # a replacement starts with fewer lanes
            running = np.pad(running, (0, valid.shape[1] - len(running)))  # lanes are added as agents join
            for t in range(len(returns)):
                running = returns[t] + decay[t] * running
                returns[t] = running
            count += int(valid.sum())
            total += float(np.square(returns[valid]).sum())
            carried[runner] = running
        return RewardScale(count, total / max(count, 1), largest, carried)
