"""Windows that have been drawn, as an algorithm's `relabel` sees and changes them."""

from collections.abc import Callable

import numpy as np

from ray_rl.algorithms.drawn import DrawnSteps
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.replay.ring import Ring

Relabel = Callable[[DrawnSteps, np.random.Generator], dict[str, Tree]]

_COLUMNS = ("action", "reward", "terminated", "truncated", "first", "extra")
_CHANGEABLE = ("obs", "reward", "terminated")


class Windows:
    """`path`, `[rows, n]`, has the rows' ids. Whatever is changed here is a copy, so the ring stays as it is."""

    def __init__(self, ring: Ring, path: np.ndarray, burn_in: int) -> None:
        self._ring = ring
        self._rows = [path[burn_in]]  # as far as they have been followed
        self.steps = self._columns(path)

    @property
    def rows_left(self) -> np.ndarray:
        return (np.diff(self._following(self._ring.capacity), axis=0) != 0).sum(0)

    def later(self, offsets: np.ndarray) -> dict[str, Tree]:
        ids = self._following(int(np.max(offsets)))
        return self._columns(ids[np.clip(offsets, 0, len(ids) - 1), np.arange(ids.shape[1])])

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

    def _following(self, count: int) -> np.ndarray:
        """`[rows, n]`: each first trained step's id and at least `count` more, unless all their episodes end sooner.

        Where an episode has ended, its last row repeats.
        """
        ring = self._ring
        while len(self._rows) <= count:
            ids = self._rows[-1]
            goes_on = ring.get("is_step", ids) & ~ring.get("terminated", ids)
            following = ids + ring.get("link", ids)
            following = np.where(goes_on & ~ring.get("first", following), following, ids)
            if (following == ids).all():
                break
            self._rows.append(following)
        return np.stack(self._rows)
