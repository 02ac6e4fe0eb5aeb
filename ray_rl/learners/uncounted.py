"""Fresh steps that wait until there are enough of them to add to a replay learner's statistics."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ray_rl.core import Fragment, tree
from ray_rl.core.fragment import concatenate


@dataclass(frozen=True)
class Uncounted:
    fragments: tuple[tuple[int, Fragment], ...] = ()  # each with its runner
    steps: int = 0

    def including(self, runner: int, fragment: Fragment) -> "Uncounted":
        steps = self.steps + int(np.count_nonzero(fragment.steps["valid"]))
        return Uncounted((*self.fragments, (runner, fragment)), steps)

    def by_runner(self) -> dict[int, Fragment]:
        """Each runner's fragments, end to end."""
        grouped = defaultdict(list)
        for runner, fragment in self.fragments:
            grouped[runner].append(fragment)
        return {runner: _end_to_end(grouped[runner]) for runner in sorted(grouped)}


def _end_to_end(fragments: list[Fragment]) -> Fragment:
    lanes = max(fragment.steps["valid"].shape[1] for fragment in fragments)

    def widened(x: np.ndarray) -> np.ndarray:
        if x.shape[1] == lanes:
            return x
        return np.pad(x, [(0, 0), (0, lanes - x.shape[1]), *[(0, 0)] * (x.ndim - 2)])

    steps = concatenate([tree.apply(widened, fragment.steps) for fragment in fragments])
    return Fragment(steps, {}, central=concatenate([fragment.central for fragment in fragments]))
