"""What `relabel` is given."""

from typing import Any, Protocol

import numpy as np

from ray_rl.core import Tree


class DrawnSteps(Protocol):
    """`n` windows of consecutive rows, as replay has stored them. Observations are not yet normalised.

    A row is a step, or the final observation of an episode. A window may run on into the next episode.
    """

    @property
    def steps(self) -> dict[str, Tree]:
        """The columns "obs", "action", "reward", "terminated", "truncated", "first" and "extra", `[rows, n, ...]`.

        A step's successor is the next row. One that terminated has none, except with `final_observations`. "obs" has an
        array for each leaf of the space: "obs" for a plain one, or "obs/KEY" in a Dict.
        """

    @property
    def burn_in(self) -> int:
        """The rows that come before each window's first trained step."""

    @property
    def env(self) -> Any:
        """An env with the run's wrappers, for its methods. It is made when first read, and closed with the replay."""

    @property
    def rows_left(self) -> np.ndarray:
        """`[n]`: how many later rows replay holds of the episode that each window's first trained step is in."""

    def later(self, offsets: np.ndarray) -> dict[str, Tree]:
        """The same columns, `[n, ...]`, this many rows after each first trained step, but no more than `rows_left`."""

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """`[rows, n]`: how many rows of its own episode replay holds before each row, and how many after it."""

    def observed(self, column: str, offsets: np.ndarray) -> np.ndarray:
        """A stored column of "obs", `[rows, n, ...]`, this many rows after each row, or before it, within `extent`."""
