"""Windows that have been drawn, as an algorithm's `relabel` sees and changes them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ray_rl.algorithms.drawn import DrawnSteps
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.envs.spare import SpareEnv
from ray_rl.replay.episodes import EpisodeIndex
from ray_rl.replay.ring import Ring

Relabel = Callable[[DrawnSteps, np.random.Generator], dict[str, Tree]]

_COLUMNS = ("action", "reward", "terminated", "truncated", "first", "extra")
_CHANGEABLE = ("obs", "reward", "terminated")


class Windows:
    """`path`, `[rows, n]`, has the rows' ids. Whatever is changed here is a copy, so the ring stays as it is."""

    def __init__(self, ring: Ring, episodes: EpisodeIndex, spare: SpareEnv, path: np.ndarray, burn_in: int) -> None:
        self._ring = ring
        self._episodes = episodes
        self._spare = spare
        self._path = path
        self.burn_in = burn_in
        self.steps = self._columns(path)

    @property
    def env(self) -> Any:
        return self._spare.env

    @property
    def rows_left(self) -> np.ndarray:
        return self._episodes.extent(self._path[self.burn_in])[1]

    def later(self, offsets: np.ndarray) -> dict[str, Tree]:
        return self._columns(self._episodes.beside(self._path[self.burn_in], np.maximum(offsets, 0)))

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        return self._episodes.extent(self._path)

    def observed(self, column: str, offsets: np.ndarray) -> np.ndarray:
        return self._ring.columns["inputs"]["obs"][column].take(self._episodes.beside(self._path, offsets))

    def apply(self, relabel: Relabel, rng: np.random.Generator) -> None:
        changes = tree.apply(np.array, relabel(self, rng))  # copies, since one may be a view of another's column
        current = tree.flatten({name: self.steps[name] for name in _CHANGEABLE})
        for path, column in tree.flatten(changes).items():
            if path not in current:
                raise ConfigError(f"relabel returned {path!r}, but can replace only {list(current)}.", "algorithm")
            if np.shape(column) != current[path].shape:
                problem = f"relabel should give {path!r} the shape {current[path].shape}, not {np.shape(column)}."
                raise ConfigError(problem, "algorithm")
            current[path][...] = column

    def _columns(self, ids: np.ndarray) -> dict[str, Tree]:
        columns = {name: self._ring.get(name, ids) for name in _COLUMNS if name in self._ring.columns}
        return {"obs": self._ring.inputs(ids)["obs"], "extra": {}} | columns
