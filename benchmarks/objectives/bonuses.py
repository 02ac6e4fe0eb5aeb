"""Which measure of novelty should `curiosity` use? Each takes the place of its own, and all else stays as it is."""

import zlib
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.common import table
from benchmarks.objectives import novelty
from benchmarks.untuned.bench import Bench, Report, Task, middle
from ray_rl import FromFragment
from ray_rl.algorithms.extensions.curiosity import BONUS, RARITY, Curiosity
from ray_rl.core import Tree
from ray_rl.core.columns import FinishedSteps

_FILES = (*novelty.FILES, "benchmarks/objectives/bonuses.py")
_STEPS = {novelty.KEY_CORRIDOR: 300_000, novelty.MULTI_ROOM: 160_000, novelty.NOISY_MAZE: 300_000}
_SLOTS = 1 << 16  # in the table of an episode's observations
_NOVELD_SCALE = 0.5


class Nothing(FromFragment):
    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        return np.zeros(finished.steps["valid"].shape)


class RND(FromFragment):
    """The size of the copy's error after the step (Burda et al. 2019)."""

    parts = ("curiosity_random", "curiosity_copy")

    def errors(self, finished: FinishedSteps) -> np.ndarray:
        """Before and after each step, as shares of their mean."""
        sizes = np.linalg.norm(np.subtract(*map(finished.outputs, self.parts)), axis=-1)
        return sizes / sizes.mean()

    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        return self.errors(finished)[1]


class NovelD(RND):
    """`max(error after - error before / 2, 0)`, at an episode's first sight of an observation (Zhang et al. 2021)."""

    def initial_state(self) -> Tree:
        return {"seen": np.zeros(_SLOTS, bool)}

    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        steps = finished.steps
        seen = state["seen"]
        is_new = np.zeros_like(steps["valid"])
        for t, lane in np.argwhere(steps["valid"]):
            if steps["first"][t, lane]:
                seen[lane] = False
                seen[lane, _slot(steps["inputs"]["obs"], t, lane)] = True
            slot = _slot(finished.next_obs, t, lane)
            is_new[t, lane] = not seen[lane, slot]
            seen[lane, slot] = True
        before, after = self.errors(finished)
        return is_new * np.maximum(after - _NOVELD_SCALE * before, 0)


def _slot(obs: Tree, t: int, lane: int) -> int:
    return zlib.crc32(b"".join(obs[name][t, lane].tobytes() for name in sorted(obs))) % _SLOTS


# The columns that each puts in place of curiosity's own.
METHODS: dict[str, dict[str, FromFragment] | None] = {
    "No bonus": None,
    "RND": {BONUS: RND(), RARITY: Nothing()},
    "NovelD": {BONUS: NovelD(), RARITY: Nothing()},
    "E3B": {RARITY: Nothing()},
    "`curiosity: true`": {},
}


def train(config: dict[str, Any], steps: int, method: str, reach: float, interval: int) -> dict[str, Any]:
    """A patch, since an extension from outside ray_rl would change the default scaling, and would not be compiled."""
    columns = METHODS[method]
    if columns is None:
        return novelty.train(config | {"curiosity": False}, steps, reach, interval)
    own_columns = Curiosity.extra_columns
    with patch.object(Curiosity, "extra_columns", lambda extension: own_columns(extension) | columns):
        return novelty.train(config, steps, reach, interval)


TASKS = {
    f"{name}, {method}": Task(novelty.TASKS[name].config, steps, {"method": method, **novelty.TASKS[name].details})
    for name, steps in _STEPS.items()
    for method in METHODS
}


def report(bench: Bench) -> Report:
    ours = bench.train(train, TASKS, _FILES)
    rows = []
    for name in _STEPS:
        if runs := [ours[key] for method in METHODS if (key := f"{name}, {method}") in ours]:
            rows.append([name, *(f"{middle(each, 'score'):.2f} at {middle(each, 'steps'):,.0f}" for each in runs)])
    return Report({"ray_rl": ours}, [table(["Task", *METHODS], rows)], [])
