"""The scales of the extra columns that have a `ColumnValue`. Each is counted and scaled as if it were the reward."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ray_rl.core import Fragment, Tree
from ray_rl.learners.rewards import RewardScale, RewardScaling
from ray_rl.storage.schemas import RewardScaleRecord, untrained_record

_SCALING = RewardScaling(centred=True, limits_outliers=False)  # a rare and large cost may be all that matters


@dataclass(frozen=True)
class ColumnScales:
    scales: Mapping[str, RewardScale]  # by column

    @classmethod
    def restored(cls, columns: Iterable[str], records: Mapping[str, RewardScaleRecord]) -> "ColumnScales":
        """A column that has no record starts afresh."""
        blank = untrained_record()["reward_scale"]
        return cls({column: RewardScale.restored(records.get(column, blank), _SCALING) for column in columns})

    def records(self) -> dict[str, RewardScaleRecord]:
        return {column: scale.record() for column, scale in self.scales.items()}

    def updated(self, fragments: Mapping[int, Fragment], gamma: float, *, on_policy: bool = False) -> "ColumnScales":
        """The scales once each runner's fragment has been counted."""
        scales = {}
        for column, scale in self.scales.items():
            paid = {runner: each.with_steps(reward=each.steps["extra"][column]) for runner, each in fragments.items()}
            scales[column] = scale.updated(paid, gamma, on_policy=on_policy)
        return ColumnScales(scales)

    def scaled(self, sums: Mapping[str, np.ndarray], discount: np.ndarray, weight: np.ndarray | float = 1.0) -> Tree:
        """Each column's entries to learn from, as `RewardScale.scaled` gives them."""
        return {column: scale.scaled(sums[column], discount, weight) for column, scale in self.scales.items()}

    def units(self, rewards: RewardScale, shape: tuple[int, ...]) -> Tree:
        """What each column and the "reward" have been divided by, for every step of a batch."""
        scales = {"reward": rewards, **self.scales}
        return {name: np.full(shape, scale.value, np.float32) for name, scale in scales.items()}
