"""One policy's steps in a multi-agent env, from the moment each is taken until it goes out in a fragment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from ray_rl.core import Tree, tree
from ray_rl.core.fragment import NO_ROW, Fragment, by_lane, concatenate, numbered, rank_in_lane

_OUTCOME = {"reward": np.float32, "terminated": bool, "truncated": bool}


@dataclass(slots=True)
class Outcome:
    reward: float
    terminated: bool = False
    truncated: bool = False
    from_info: Mapping[str, np.ndarray] | None = None  # the step's value of each extra column that is read from info


class PendingTransitions:
    """A step is *open* until its reward and successor are known. A lane has at most one open step.

    Rows are kept in the order they were taken. An open one stays, whole, for a later fragment.
    """

    def __init__(self, sequence_length: int, *, final_observations: bool = False) -> None:
        self._final_observations = final_observations
        self._sequence_length = sequence_length
        self._clear()
        self.start_sequences()

    def start_sequences(self) -> None:
        self._sent = np.zeros(0, np.int64)  # steps of each lane since its sequences last started

    def open(self, lanes: Sequence[int], columns: dict[str, Tree]) -> None:
        """`columns` are the fragment's, `[len(lanes), ...]`, and "state" as it was before the step."""
        self.open_rows |= {lane: len(self._lanes) + i for i, lane in enumerate(lanes)}
        self._chunks.append(columns)
        self._lanes += lanes
        self._outcomes += [None] * len(lanes)

    def follow(self, lanes: Sequence[int], successors: Tree) -> None:
        """Note the "inputs" and "state" that follow these lanes' open steps, where no step is taken from them yet."""
        self._followed += [self.open_rows[lane] for lane in lanes]
        self._successors.append(successors)

    def close(self, lane: int, outcome: Outcome) -> None:
        """Complete the lane's open step, if it has one."""
        row = self.open_rows.pop(lane, None)
        if row is not None:
            self._outcomes[row] = outcome

    def fragment(self, lane_count: int) -> Fragment | None:
        """The closed steps, each lane's packed to the front; None if there are none."""
        outcomes = [outcome for outcome in self._outcomes if outcome is not None]
        if not outcomes:
            return None
        closed = np.array([outcome is not None for outcome in self._outcomes])
        rows = concatenate(self._chunks)
        lanes = np.array(self._lanes)
        successor_rows, successors = self._successor_table(rows)
        self._clear()
        self.open(lanes[~closed].tolist(), tree.select(rows, ~closed))

        steps = tree.select(rows | {"successor_row": successor_rows}, closed)
        lanes = lanes[closed]
        for name, dtype in _OUTCOME.items():
            steps[name] = np.fromiter(map(attrgetter(name), outcomes), dtype)
        if outcomes[0].from_info:
            from_info = tree.apply(lambda *values: np.stack(values), *[outcome.from_info for outcome in outcomes])
            steps["extra"] = steps.get("extra", {}) | from_info
        state = steps.pop("state")
        times = rank_in_lane(lanes)
        self._sent = np.pad(self._sent, (0, lane_count - len(self._sent)))
        if tree.leaves(state):
            starts = (self._sent[lanes] + times) % self._sequence_length == 0
        else:
            starts = np.zeros(len(lanes), bool)
        self._sent += np.bincount(lanes, minlength=lane_count)
        steps["valid"] = np.ones(len(lanes), bool)
        steps["state_row"] = numbered(starts)
        return Fragment(by_lane(steps, times, lanes, lane_count), tree.select(state, starts), successors)

    def _successor_table(self, rows: Tree) -> tuple[np.ndarray, Tree]:
        """Each row's `successor_row`, and the successors. Besides those given to `follow`, a lane's open step is the
        successor of its last closed one, and a last step that needs a final observation and has none is its own."""
        closed = {row: outcome for row, outcome in enumerate(self._outcomes) if outcome}
        last_closed = {self._lanes[row]: row for row in closed}  # by lane
        sources = {}  # for each row that needs a successor, the row to copy it from
        for lane, open_row in self.open_rows.items():
            row = last_closed.get(lane)
            if row is not None and not (closed[row].terminated or closed[row].truncated):
                sources[row] = open_row
        for row, outcome in closed.items():
            if outcome.truncated or (outcome.terminated and self._final_observations):
                sources[row] = row
        for row in self._followed:
            sources.pop(row, None)
        source_rows = np.array(list(sources.values()), np.int64)
        copied = tree.select({"inputs": rows["inputs"], "state": rows["state"]}, source_rows)
        owners = [*self._followed, *sources]
        successor_rows = np.full(len(self._lanes), NO_ROW)
        successor_rows[owners] = np.arange(len(owners))
        return successor_rows, concatenate([*self._successors, copied])

    def _clear(self) -> None:
        self._chunks: list[Tree] = []
        self._lanes: list[int] = []
        self._outcomes: list[Outcome | None] = []
        self.open_rows: dict[int, int] = {}  # lane: row
        self._followed: list[int] = []  # the row that each of the successors follows
        self._successors: list[Tree] = []
