"""One policy's steps in a multi-agent env, from the moment each is taken until it goes out in a fragment."""

from collections.abc import Sequence

import numpy as np

from ray_rl import tree
from ray_rl.fragment import NO_STATE, Fragment, by_lane, concatenate, rank_in_lane
from ray_rl.tree import Tree

_OUTCOME = {"reward": np.float32, "next_value": np.float32, "terminated": bool, "truncated": bool}


class Ledger:
    """A step is *open* from its action until its reward and successor are known. A lane has one open step at most.

    Rows are kept in the order they were taken. An open one stays, whole, for a later fragment.
    """

    def __init__(self, sequence_length: int) -> None:
        self._sequence_length = sequence_length
        self._chunks: list[Tree] = []
        self._lanes: list[int] = []
        self._values: list[float] = []
        self._outcomes: list[tuple[float, float, bool, bool] | None] = []
        self._open: dict[int, int] = {}  # lane: row
        self.start_sequences()

    def start_sequences(self) -> None:
        self._sent = np.zeros(0, np.int64)  # steps of each lane since its sequences last started

    def is_open(self, lane: int) -> bool:
        return lane in self._open

    def open(self, lanes: Sequence[int], columns: dict[str, Tree]) -> None:
        """`columns` are the fragment's, `[len(lanes), ...]`, and "state" as it was before the step."""
        self._open |= {lane: len(self._lanes) + i for i, lane in enumerate(lanes)}
        self._chunks.append(columns)
        self._lanes += lanes
        self._values += columns["value"].tolist()
        self._outcomes += [None] * len(lanes)

    def close(
        self, lane: int, reward: float, next_value: float | None, *, terminated: bool = False, truncated: bool = False
    ) -> None:
        """Complete the lane's open step, if it has one. With no `next_value` to be had, its own value stands in."""
        row = self._open.pop(lane, None)
        if row is not None:
            self._outcomes[row] = (
                reward,
                self._values[row] if next_value is None else next_value,
                terminated,
                truncated,
            )

    def fragment(self, lane_count: int) -> Fragment | None:
        """The closed steps, each lane's packed to the front; None if there are none."""
        outcomes = [outcome for outcome in self._outcomes if outcome is not None]
        if not outcomes:
            return None
        closed = np.array([outcome is not None for outcome in self._outcomes])
        rows, lanes = concatenate(self._chunks), np.array(self._lanes)
        self._chunks, self._lanes, self._values, self._outcomes, self._open = [], [], [], [], {}
        self.open(lanes[~closed].tolist(), tree.select(rows, ~closed))

        steps, lanes = tree.select(rows, closed), lanes[closed]
        for (name, dtype), column in zip(_OUTCOME.items(), zip(*outcomes, strict=True), strict=True):
            steps[name] = np.array(column, dtype)
        state, times = steps.pop("state"), rank_in_lane(lanes)
        self._sent = np.pad(self._sent, (0, lane_count - len(self._sent)))
        starts = ((self._sent[lanes] + times) % self._sequence_length == 0) & bool(tree.leaves(state))
        self._sent += np.bincount(lanes, minlength=lane_count)
        steps |= {"valid": np.ones(len(lanes), bool), "state_row": np.where(starts, starts.cumsum() - 1, NO_STATE)}
        return Fragment(by_lane(steps, times, lanes, lane_count), tree.select(state, starts))
