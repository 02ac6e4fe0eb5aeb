"""One policy's steps in envs that take turns, from the moment each is taken until it goes out in a fragment."""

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

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


class PendingTransitions:
    """A step is *open* until its reward and successor are known. A lane has at most one open step.

    Rows are kept in the order they were taken. An open one stays, whole, for a later fragment.

    A step may have the column "copies", which is the same throughout an episode. The fragment then has that episode so
    many times, each in a lane of its own.
    """

    def __init__(self, sequence_length: int, *, final_observations: bool = False, withholds: bool = False) -> None:
        """One that `withholds` keeps the step before each open one too, so that `cut_off` can always mark it."""
        self._final_observations = final_observations
        self._sequence_length = sequence_length
        self._withholds = withholds
        self._lanes_of_copies: dict[tuple[int, int], int] = {}  # in the fragments, by lane and the copy's number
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

    def cut_off(self, lane: int) -> None:
        """Drop the lane's open step, whose outcome will never be known. The one before it becomes a truncation."""
        dropped = self.open_rows.pop(lane, None)
        if dropped is None:
            return
        row = next((row for row in reversed(range(dropped)) if self._lanes[row] == lane), None)
        if row is not None and (outcome := self._outcomes[row]) and not outcome.ends:
            outcome.truncated = True
            self._cut_before[row] = dropped

    def fragment(self, lane_count: int) -> Fragment | None:
        """The closed steps, each lane's packed to the front; None if there are none."""
        going = {row: outcome for row, outcome in enumerate(self._outcomes) if outcome}
        staying = list(self.open_rows.values())
        next_rows = self._before(self.open_rows, going)
        if self._withholds:
            for row in next_rows:
                del going[row]
            staying += next_rows
            next_rows = self._before({self._lanes[row]: row for row in next_rows}, going)
        if not going:
            return None
        rows = concatenate(self._chunks)
        successor_rows, successors = self._successor_table(rows, going, next_rows)
        chosen = np.fromiter(going, np.int64)
        lanes = np.array(self._lanes)[chosen]
        self._keep_only(sorted(staying), rows)

        steps = tree.select(rows | {"successor_row": successor_rows}, chosen)
        outcomes = list(going.values())
        for name, dtype in _OUTCOME.items():
            steps[name] = np.fromiter(map(attrgetter(name), outcomes), dtype)
        if outcomes[0].from_info:
            from_info = tree.apply(lambda *values: np.stack(values), *[outcome.from_info for outcome in outcomes])
            steps["extra"] = steps.get("extra", {}) | from_info
        if "copies" in steps:
            steps, lanes, successors = self._with_copies(steps, lanes, successors)
            lane_count = len(self._lanes_of_copies)
        return self._laid_out(steps, lanes, successors, lane_count)

    def _laid_out(self, steps: Tree, lanes: np.ndarray, successors: Tree, lane_count: int) -> Fragment:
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

    def _before(self, later: Mapping[int, int], closed: Mapping[int, Outcome]) -> dict[int, int]:
        """For those of the `closed` rows that lead straight to their lane's `later` row, that row."""
        last_closed = {self._lanes[row]: row for row in closed}
        found = {}
        for lane, later_row in later.items():
            row = last_closed.get(lane)
            if row is not None and not closed[row].ends:
                found[row] = later_row
        return found

    def _successor_table(
        self, rows: Tree, going: Mapping[int, Outcome], next_rows: Mapping[int, int]
    ) -> tuple[np.ndarray, Tree]:
        """Each row's `successor_row`, and the successors. Besides those given to `follow`, they are the `next_rows` and
        the steps that were cut off. A last step that needs a final observation and has none is its own."""
        sources = dict(next_rows)  # for each row that needs a successor, the row to copy it from
        for row, outcome in going.items():
            if outcome.truncated or (outcome.terminated and self._final_observations):
                sources[row] = self._cut_before.get(row, row)
        for row in self._followed:
            sources.pop(row, None)
        source_rows = np.array(list(sources.values()), np.int64)
        copied = tree.select({"inputs": rows["inputs"], "state": rows["state"]}, source_rows)
        owners = [*self._followed, *sources]
        successor_rows = np.full(len(self._lanes), NO_ROW)
        successor_rows[owners] = np.arange(len(owners))
        return successor_rows, concatenate([*self._successors, copied])

    def _with_copies(self, steps: Tree, lanes: np.ndarray, successors: Tree) -> tuple[Tree, np.ndarray, Tree]:
        originals = np.repeat(np.arange(len(lanes)), steps.pop("copies"))
        known = self._lanes_of_copies
        keys = zip(lanes[originals].tolist(), rank_in_lane(originals).tolist(), strict=True)
        copies_lanes = np.array([known.setdefault(key, len(known)) for key in keys])
        if len(originals) > len(lanes):
            steps = tree.select(steps, originals)
            followed = steps["successor_row"] != NO_ROW
            successors = tree.select(successors, steps["successor_row"][followed])
            steps["successor_row"] = numbered(followed)
        return steps, copies_lanes, successors

    def _keep_only(self, kept: list[int], rows: Tree) -> None:
        lanes = [self._lanes[row] for row in kept]
        outcomes: list[Outcome | None] = [self._outcomes[row] for row in kept]
        self._clear()
        self.open(lanes, tree.select(rows, np.array(kept, np.int64)))  # a lane's later row is its open one
        self._outcomes[:] = outcomes

    def _clear(self) -> None:
        self._chunks: list[Tree] = []
        self._lanes: list[int] = []
        self._outcomes: list[Outcome | None] = []
        self.open_rows: dict[int, int] = {}  # lane: row
        self._followed: list[int] = []  # the row that each of the successors follows
        self._successors: list[Tree] = []
        self._cut_before: dict[int, int] = {}  # for each row that `cut_off` made a truncation, the row that it dropped
