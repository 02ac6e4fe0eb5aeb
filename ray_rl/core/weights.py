"""The weights that a learner sends to runners."""

from dataclasses import dataclass

import numpy as np

EXPLORATION = "exploration"
LOSS_WEIGHTS = "@loss"  # the path of weights that belong to an algorithm rather than its network


@dataclass(frozen=True)
class Weights:
    """The half that training changes. Observation statistics are frozen with the weights that were trained on them.

    `arrays` is flat, by path: "weights/...", "buffers/..." for native parts, "statistics/...", and, for a
    policy that is not sampled from, the level of its "exploration".
    """

    arrays: dict[str, np.ndarray]
    iteration: int  # how many training iterations went into them

    def group(self, prefix: str) -> dict[str, np.ndarray]:
        return {name[len(prefix) + 1 :]: array for name, array in self.arrays.items() if name.startswith(f"{prefix}/")}

    def exploring(self, level: float) -> "Weights":
        return Weights(self.arrays | {EXPLORATION: np.array(level)}, self.iteration)

    @property
    def exploration(self) -> float:
        return float(self.arrays.get(EXPLORATION, 0.0))

    @classmethod
    def acting(cls, arrays: dict[str, np.ndarray], iteration: int) -> "Weights":
        """Those of a checkpoint's arrays that acting needs: all but the optimiser's."""
        groups = ("weights/", "buffers/", "statistics/", EXPLORATION)
        return cls({name: array for name, array in arrays.items() if name.startswith(groups)}, iteration)
