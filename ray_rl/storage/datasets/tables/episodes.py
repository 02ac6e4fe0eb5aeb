"""Finding the episodes in a table's rows: their order, their ends, and what is missing from them."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets.tables.columns import Roles
from ray_rl.storage.datasets.tables.rows import EPISODE, Arranged, after, joined, keys_of, taken

Place = Callable[[Any], str]

_TELLING_ROWS = 16  # of an episode that has no name, which give it its key
_MOST_LOST_REWARD = 0.9
_NOTES = {
    "repeated": "Rows that are copies of others are read once. That leaves out {count:,}, such as {place}.",
    "gap": "Steps are missing in {count:,} place{s}, as before {place}. The episodes are cut there.",
}
_WHICH_EPISODE = "If these are two episodes, give input_columns.episode the columns that tell them apart"


def _lacks_action(rows: np.ndarray) -> np.ndarray:
    return np.isnan(rows["action"][:, 0])


def _is_flagged(rows: np.ndarray) -> np.ndarray:
    return rows["terminated"] | rows["truncated"]


class Numberer:
    """Keys for a table that names no episodes. One begins with each file, after each end, and where steps restart."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._count = 0
        self._last: np.ndarray | None = None

    def keys(self, rows: np.ndarray, *, has_steps: bool) -> np.ndarray:
        before = joined([rows[:1] if self._last is None else self._last, rows[:-1]])
        begins = (_is_flagged(before) | _lacks_action(before)) & ~_lacks_action(rows)
        begins |= before["file"] != rows["file"]
        begins[0] |= self._last is None
        if has_steps:
            goes_back = (rows["step"] <= before["step"]) & ~begins
            stray = goes_back & (rows["step"] > 1)
            if stray.any():
                raise ConfigError(
                    f"{self._place(rows[stray.argmax()])}: its step is not after that of the row above. Name the "
                    "episode's column in input_columns.episode, or sort the rows.",
                    "input",
                )
            begins |= goes_back
        numbers = self._count + begins.cumsum()
        self._count = numbers[-1]
        self._last = rows[-1:].copy()
        return keys_of(pa.array(numbers))


class Arranger:
    """An episode's last row may have only its final observation. If there is no such row:

    - after a termination none is needed, nor for cloning, and `next_observation` may have one;
    - otherwise the last row serves as one, and its action and reward are left out.
    """

    def __init__(self, place: Place, roles: Roles, *, needs_outcomes: bool) -> None:
        self.steps_are_numbers = "step" in roles
        self._place = place
        self._roles = roles
        self._needs_outcomes = needs_outcomes
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._reward = 0.0  # sums of sizes
        self._lost_reward = 0.0

    def arranged(self, rows: np.ndarray) -> Arranged:
        rows = taken(rows, np.lexsort((rows["step"], rows["key"])))  # ties stay in the order of the files
        if "step" in self._roles:
            rows = self._without_copies(rows)
        first = np.r_[True, rows["key"][1:] != rows["key"][:-1]]
        last = np.r_[first[1:], True]
        self._check_ends(rows, first, last)
        gaps = self._gaps(rows, first)
        starts = np.flatnonzero(first | gaps)
        ends = np.r_[starts[1:], len(rows)] - 1

        only_observed = _lacks_action(rows)
        if self._needs_outcomes:  # the last action's reward has not come in yet
            only_observed |= last & np.isnan(rows["reward"]) & (after(_is_flagged(rows)) | ~rows["terminated"])
            self._require(
                only_observed | ~np.isnan(rows["reward"]), rows, "it has no reward. Write 0 if there was none"
            )
        rows["reward"] = np.nan_to_num(rows["reward"])
        terminated = rows["terminated"] | (after(rows["terminated"]) & ~first)
        has_final = only_observed[ends]
        lacks_next = np.ones(len(rows), bool)
        if "next_observation" in self._roles:
            lacks_next = np.isnan(rows["next_observation"][:, 0])
            rows["next_observation"][lacks_next] = rows["observation"][lacks_next]
        if self._needs_outcomes:
            has_final = has_final | (lacks_next & ~terminated)[ends]
        self._reward += np.abs(rows["reward"]).sum()
        self._lost_reward += np.abs(rows["reward"][ends[has_final]]).sum()

        episodes = np.zeros(len(starts), EPISODE)
        episodes["key"] = rows["key"][starts] if "episode" in self._roles else _keys_by_content(rows, starts, ends)
        episodes["start"] = starts
        episodes["steps"] = ends - starts + 1 - has_final
        episodes["has_final"] = has_final
        episodes["terminated"] = terminated[ends]
        episodes["from_start"] = first[starts]
        return Arranged(rows, episodes[episodes["steps"] > 0])

    def check(self, steps: int) -> None:
        if steps and self._lost_reward <= _MOST_LOST_REWARD * self._reward:
            return
        cause = "nearly all of the table's reward is" if steps else "all of the table's actions are"
        raise ConfigError(
            f"{cause} in the last rows of episodes that did not terminate, and nothing says what followed those. If "
            "the episodes end there, mark these rows in a column named terminated. If they go on, add a row with the "
            "next observation, and no action.",
            "input",
        )

    def notes(self) -> Iterator[str]:
        for kind, count in self._counts.items():
            yield _NOTES[kind].format(count=count, s="" if count == 1 else "s", place=self._examples[kind])

    def _without_copies(self, rows: np.ndarray) -> np.ndarray:
        """Exports that overlap have some rows twice."""
        later = np.flatnonzero((rows["key"][1:] == rows["key"][:-1]) & (rows["step"][1:] == rows["step"][:-1])) + 1
        if not len(later):
            return rows
        copies = taken(rows, later)
        originals = taken(rows, later - 1)
        originals[["file", "row"]] = copies[["file", "row"]]
        differs = copies.view((np.void, rows.itemsize)) != originals.view((np.void, rows.itemsize))
        if differs.any():
            index = later[differs.argmax()]
            raise ConfigError(
                f"{self._place(rows[index])}: it has the same episode and step as {self._place(rows[index - 1])}, but "
                f"other values. {_WHICH_EPISODE}.",
                "input",
            )
        self._note("repeated", copies)
        return taken(rows, np.delete(np.arange(len(rows)), later))

    def _check_ends(self, rows: np.ndarray, first: np.ndarray, last: np.ndarray) -> None:
        lacks_action = _lacks_action(rows)
        self._require(last | ~lacks_action, rows, "it has no action, but is not the last row of its episode")
        is_final = last & (lacks_action | np.isnan(rows["reward"]))
        goes_on = after(_is_flagged(rows)) & ~first & ~is_final
        if goes_on.any():
            index = goes_on.argmax()
            advice = _WHICH_EPISODE
            if "step" not in self._roles:
                advice += ". If the rows are out of order, give input_columns.step"
            raise ConfigError(
                f"{self._place(rows[index - 1])}: the episode ends here, but goes on in {self._place(rows[index])}. "
                f"{advice}.",
                "input",
            )
        if self._needs_outcomes:
            is_paid = np.nan_to_num(rows["reward"]) != 0
            problem = "it has a reward, but no action. A reward belongs in the row of the action that earned it"
            self._require(~(lacks_action & is_paid), rows, problem)

    def _gaps(self, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The rows that do not follow from the one before. Steps that are times, or mostly skip, cannot show that."""
        gaps = np.zeros(len(rows), bool)
        if "next_observation" in self._roles:
            gaps[1:] = ~np.isclose(rows["next_observation"][:-1], rows["observation"][1:], 1e-4).all(1)
        elif self.steps_are_numbers:
            strides = np.diff(rows["step"], prepend=0)
            counts_from_the_start = np.isin(rows["step"][first], (0, 1)).mean() > 0.5
            if counts_from_the_start and (strides[~first] == 1).sum() > (~first).sum() / 2:
                gaps = strides > 1
        gaps &= ~first
        if "episode" in self._roles or "next_observation" not in self._roles:
            self._note("gap", rows[gaps])
        return gaps

    def _note(self, kind: str, rows: np.ndarray) -> None:
        if len(rows):
            self._counts[kind] += len(rows)
            self._examples.setdefault(kind, self._place(rows[0]))

    def _require(self, holds: np.ndarray, rows: np.ndarray, problem: str) -> None:
        if not holds.all():
            earliest = np.sort(rows[~holds], order=["file", "row"])[0]
            raise ConfigError(f"{self._place(earliest)}: {problem}.", "input")


def _keys_by_content(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """From each episode's first rows, so that it keeps its key wherever it is in the files."""
    keys = np.zeros(len(starts), np.uint64)
    for offset in range(_TELLING_ROWS):
        places = np.minimum(starts + offset, ends)
        values = np.c_[rows["observation"][places], np.nan_to_num(rows["action"][places])].astype(np.float32)
        weights = hash_array(np.arange(1, values.shape[1] + 1)) | np.uint64(1)
        keys = hash_array(keys + values.view(np.uint32) @ weights)
    return keys
