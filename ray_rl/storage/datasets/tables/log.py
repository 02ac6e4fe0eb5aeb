"""The log of a served policy. Each row is a request, and any replica may have written an episode's next one."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_rl.config.spaces import Words, subspaces
from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets.tables.cells import Cells
from ray_rl.storage.datasets.tables.files import Batch, ParquetReader, TableFile
from ray_rl.storage.datasets.tables.members import leaves, width
from ray_rl.storage.datasets.tables.rows import EPISODE, Arranged, RowSource, after, keys_of, row_type, taken
from ray_rl.storage.decision_log import LONGEST_WAIT_S, Stretch, header_of

_NONE = -1
_CONVERTED_BYTES = 1 << 20
_CONVERTED_FILES = 256
_IDS = ("episode_id", "answer_id", "previous_id")
_PLAIN = ("episode", "step", "time", "previous_reward", "terminated", "truncated", "mask", *_IDS)


def is_log(file: TableFile) -> bool:
    return file.is_parquet and header_of(ParquetReader(file).schema) is not None


class Log(RowSource):
    """A request names the answer before it, through its `state`. Those of a client that sends none are joined by
    their episode's name and their time, and cut wherever a replica may have lost one.
    """

    def __init__(self, files: Sequence[TableFile], *, needs_outcomes: bool) -> None:
        self.files = files
        self._needs_rewards = needs_outcomes
        self._listed_at = time.time()
        header = header_of(ParquetReader(files[0]).schema)
        assert header
        self._spaces = header.observation_space, header.action_space
        self._roles = dict(zip(("observation", "action"), self._spaces, strict=True))
        self._type = row_type(
            width("observation", header.observation_space),
            width("action", header.action_space),
            mask=(bool, (_choices(header.action_space),)),
            time=np.float64,
            **dict.fromkeys(_IDS, np.int64),
        )
        self._stretches: list[Stretch] = []
        self._requests = 0
        self._cut = 0
        self._has_rewards = False

    def rows(self) -> Iterator[np.ndarray]:
        """A server writes a file every few seconds, so most are small, and many are converted at once."""
        waiting = []
        size = 0
        for number, batch in self._batches():
            waiting.append((number, batch))
            size += len(batch.rows) * self._type.itemsize
            if size >= _CONVERTED_BYTES or len(waiting) == _CONVERTED_FILES:
                yield self._rows(waiting)
                waiting = []
                size = 0
        if waiting:
            yield self._rows(waiting)

    def _batches(self) -> Iterator[tuple[int, Batch]]:
        """Each with its file's number."""
        members = [name for role, space in self._roles.items() for name, _ in leaves(role, space)]
        for number, file in enumerate(self.files):
            reader = ParquetReader(file) if file.is_parquet else None
            header = header_of(reader.schema) if reader else None
            if not (reader and header and header.fits(*self._spaces)):
                raise ConfigError(
                    f"{file.name} is not from a log with the same spaces as {self.files[0].name}. Keep each log in a "
                    "folder of its own.",
                    "input",
                )
            self._stretches.append(header.stretch)
            for batch in reader.batches([*_PLAIN, *members]):
                self._requests += len(batch.rows)
                yield number, batch

    def arranged(self, rows: np.ndarray) -> Arranged:
        rows = taken(rows, np.lexsort((rows["answer_id"], rows["time"], rows["key"])))
        rows = taken(rows, np.flatnonzero(np.r_[True, np.diff(rows["answer_id"]) != 0]))  # a file may have been copied
        parent = _parents_by_id(rows)
        from_start = rows["previous_id"] == _NONE
        self._join_by_time(rows, parent, from_start)
        parent[~_is_continued(parent)] = _NONE
        root, depth = _roots(parent)

        order = np.lexsort((depth, root))
        rows = taken(rows, order)
        starts = np.flatnonzero(depth[order] == 0)
        ends = np.r_[starts[1:], len(rows)] - 1
        self._has_rewards |= bool(rows["reward"][depth[order] > 0].any())
        rows["reward"] = np.roll(rows["reward"], -1)  # a request has the reward of the answer before it
        episodes = np.zeros(len(starts), EPISODE)
        episodes["key"] = rows["episode_id"][starts].astype(np.uint64) << np.uint64(1)
        episodes["start"] = starts
        episodes["steps"] = ends - starts
        episodes["has_final"] = True
        episodes["terminated"] = rows["terminated"][ends]
        episodes["from_start"] = from_start[order[starts]]
        episodes = episodes[episodes["steps"] > 0]
        self._cut += int(np.count_nonzero(~episodes["from_start"]))
        return Arranged(rows, episodes)

    def check(self, steps: int) -> None:
        if not steps:
            raise ConfigError(
                f"the log has {self._requests:,} requests, but no step yet. A step takes two requests of one episode, "
                f"and reaches the log within {LONGEST_WAIT_S:g} s.",
                "input",
            )
        if self._needs_rewards and not self._has_rewards:
            raise ConfigError(
                "every reward in the log is 0, so it cannot show which actions are better. Have callers send what each "
                "action earned as the next request's reward. Only BC learns without it.",
                "input",
            )

    def spaces(self) -> tuple[Any, Any]:
        return self._spaces

    def notes(self) -> Iterator[str]:
        if self._cut:
            yield f"The log lacks requests in {self._cut:,} places, or may. The episodes are cut there."

    def _rows(self, numbered: Sequence[tuple[int, Batch]]) -> np.ndarray:
        files, batches = zip(*numbered, strict=True)
        columns = {name: pa.concat_arrays([each.columns[name] for each in batches]) for name in batches[0].columns}
        places = np.concatenate([each.rows for each in batches])
        rows = np.zeros(len(places), self._type)
        rows["file"] = np.repeat(files, [len(each.rows) for each in batches])
        rows["row"] = places
        read = {name: columns[name] for name in columns.keys() - {"episode"}}
        cells = Cells(lambda index: self.place(rows[index]), "")
        cells.take(Batch(read, np.arange(len(rows))), {})
        rows["key"] = keys_of(columns["episode"])
        rows["time"] = cells.times("time")[0] / 1e6
        rows["reward"] = cells.numbers("previous_reward")
        for name in ("step", "terminated", "truncated"):
            rows[name] = cells.numbers(name)
        for name in _IDS:
            rows[name] = columns[name].fill_null(_NONE).to_numpy()
        for role, space in self._roles.items():
            parts = []
            for name, leaf in leaves(role, space):
                if isinstance(leaf, Words):
                    parts.append(pc.index_in(columns[name], pa.array(leaf.words)).to_numpy(zero_copy_only=False))
                else:
                    parts.append(cells.arrays(name, (math.prod(leaf.shape),) if leaf.shape else ()))
            rows[role] = np.column_stack(parts)
        rows["mask"] = cells.is_empty("mask") or cells.arrays("mask", rows["mask"].shape[1:]) != 0
        return rows

    def _join_by_time(self, rows: np.ndarray, parent: np.ndarray, from_start: np.ndarray) -> None:
        """For the names that no request with a state has, and for an episode's last request that has none.

        The rows are in the order of their names and times.
        """
        first = np.r_[True, rows["key"][1:] != rows["key"][:-1]]
        name = first.cumsum() - 1
        has_state = rows["previous_id"] != _NONE
        name_has_state = np.bincount(name, has_state)[name] > 0
        is_last = rows["terminated"] | rows["truncated"]
        follows = (~name_has_state | (is_last & ~has_state)) & ~first & ~after(is_last)
        if not follows.any():
            return
        places = np.arange(len(rows))
        rows["episode_id"] = rows["episode_id"][np.maximum.accumulate(np.where(follows, 0, places))]
        from_start &= ~follows
        times = rows["time"]
        for began, ended in _holes(self._stretches, self._listed_at):
            follows &= (times <= began) | (np.roll(times, 1) >= ended)
        parent[follows] = places[follows] - 1


def _choices(space: Any) -> int:
    """The length of a mask."""
    if hasattr(space, "spaces"):
        return sum(map(_choices, subspaces(space).values()))
    if hasattr(space, "nvec"):
        return int(space.nvec.sum())
    return int(space.n) if hasattr(space, "start") else 0


def _holes(stretches: Sequence[Stretch], now: float) -> Iterator[tuple[float, float]]:
    """The times at which a replica may have answered a request that is in none of these files."""
    for _, own in groupby(sorted(stretches), lambda stretch: stretch.writer):
        written = list(own)
        for one, other in pairwise(written):
            if other.began > one.ended:
                yield one.ended, other.began
        if not written[-1].last:  # it was killed before its next file, or it still runs
            yield written[-1].ended, written[-1].ended + LONGEST_WAIT_S
            yield max(written[-1].ended, now - LONGEST_WAIT_S), math.inf


def _parents_by_id(rows: np.ndarray) -> np.ndarray:
    """The row whose answer each request follows. Steps must rise, so that the links cannot go in a circle."""
    order = np.argsort(rows["answer_id"])
    found = order[np.searchsorted(rows["answer_id"], rows["previous_id"], sorter=order).clip(max=len(rows) - 1)]
    is_right = (rows["answer_id"][found] == rows["previous_id"]) & (rows["step"][found] < rows["step"])
    return np.where(is_right & ~np.isnan(rows["action"][found, 0]), found, _NONE)


def _is_continued(parent: np.ndarray) -> np.ndarray:
    """Whether each row is the one that goes on from its parent.

    A request that was sent twice got two answers. The client took the one that a later request names, or else the last.
    """
    children = np.flatnonzero(parent != _NONE)
    is_named = np.zeros(len(parent), bool)
    is_named[parent[children]] = True
    ranked = children[np.lexsort((children, is_named[children], parent[children]))]
    is_chosen = np.zeros(len(parent), bool)
    is_chosen[ranked[np.diff(parent[ranked], append=_NONE) != 0]] = True
    return is_chosen


def _roots(parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first ancestor, and how far away that is. Every round doubles the reach of the links."""
    root = np.where(parent == _NONE, np.arange(len(parent)), parent)
    depth = (parent != _NONE).astype(np.int64)
    while (root[root] != root).any():
        depth = depth + depth[root]
        root = root[root]
    return root, depth
