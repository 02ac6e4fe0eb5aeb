"""What `relabel` is given."""

from typing import Protocol

import numpy as np

from ray_rl.core import Tree


class DrawnSteps(Protocol):
    """`n` windows of consecutive rows, as replay has stored them. Observations are not yet normalised."""

    @property
    def steps(self) -> dict[str, Tree]:
        """The columns "obs", "action", "reward", "terminated", "truncated", "first" and "extra", `[rows, n, ...]`.

        A row's successor is the next row, unless its episode terminated there. "obs" has an array for each leaf of the
        space: "obs" for a plain one, or "obs/KEY" in a Dict.
        """

    @property
    def rows_left(self) -> np.ndarray:
        """`[n]`: how many later rows replay holds of the episode that each window's first trained step is in.

        It follows those episodes to their ends, which takes about 10 ms for each 1,000 steps.
        """

    def later(self, offsets: np.ndarray) -> dict[str, Tree]:
        """The same columns, `[n, ...]`, this many rows after each first trained step, but no more than `rows_left`."""
