"""The data that learners send to env runners."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

EXPLORATION = "exploration"
_OWN = "@"  # begins the path of a part that belongs to an algorithm, and that a stored policy acts without
RUNNING = "@running"  # in the path of a weight that is a running statistic, which no optimiser moves


def own_path(part: str) -> str:
    return _OWN + part


def is_own(path: str) -> bool:
    return path.startswith(_OWN)


def part_of(path: str, *, has_critic: bool) -> str:
    """The name of the part that has the weight with this path. Without a critic, the actor's paths have no prefix."""
    start = path.partition("/")[0]
    return start.removeprefix(_OWN) if has_critic or is_own(path) else "actor"


class ValueUnits(NamedTuple):
    """How a network's values relate to the env's returns, which are `baseline + scale * value`."""

    scale: float = 1.0  # what rewards were divided by
    baseline: float = 0.0
    squashed: bool = False  # by R2D2's square-root function
    learned: bool = True  # a clone's values mean nothing

    def of_the_env(self, value: Any) -> Any:
        """`value` is no longer squashed."""
        return self.baseline + self.scale * np.asarray(value, np.float64)


@dataclass(frozen=True)
class Weights:
    """One version of a policy's arrays, by path.

    weights/...      float32, in each layer's shape
    buffers/...      the running statistics and frozen weights of torch modules and Keras layers
    statistics/...   float64, in the observation's shape: what these weights' observations were normalised with
    exploration      a scalar, for DQN's epsilon or DDPG's noise
    """

    arrays: dict[str, np.ndarray]
    iteration: int  # how many training iterations went into them
    units: ValueUnits = ValueUnits()  # noqa: RUF009

    @classmethod
    def acting(cls, arrays: dict[str, np.ndarray], iteration: int) -> "Weights":
        """The weights among a checkpoint's arrays, without the optimiser's state or the target network."""
        groups = ("weights/", "buffers/", "statistics/", EXPLORATION)
        return cls({name: array for name, array in arrays.items() if name.startswith(groups)}, iteration)

    @property
    def exploration(self) -> float:
        return float(self.arrays.get(EXPLORATION, 0.0))

    def exploring(self, level: float) -> "Weights":
        return replace(self, arrays=self.arrays | {EXPLORATION: np.array(level)})

    def group(self, prefix: str) -> dict[str, np.ndarray]:
        return {name[len(prefix) + 1 :]: array for name, array in self.arrays.items() if name.startswith(f"{prefix}/")}
