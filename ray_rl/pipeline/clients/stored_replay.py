"""The replay on disk: loading it into shards, and bringing it up to date by writing only the rows that are new."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ray_rl.cluster.pool import Pool
from ray_rl.core.errors import CheckpointError, DamagedFile, WorkerError
from ray_rl.replay.buffer import INCOMING, MAX_ERROR, BufferSpec
from ray_rl.replay.ring import some_rows
from ray_rl.storage.paths import AnyPath
from ray_rl.storage.replay_files import Arrays, Destination, ReplayFile, StoredChunk

logger = logging.getLogger(__name__)

MESSAGE_BYTES = 1 << 24  # rows travel, and are saved, in pieces of about this size
_SMALL_BYTES = 1 << 20  # a last file that is small is written again with the new rows, so that files stay few
_SMALL_SHARE = 0.01  # of the buffer


@dataclass(frozen=True, kw_only=True)
class _HeldChunk(StoredChunk):
    """A chunk whose rows have the ids from `start` to `stop` in its shard, until the shard is replaced."""

    restarts: int
    start: int
    stop: int


class StoredReplay:
    """What the last checkpoint has of the replay. It was written after `env_steps`."""

    def __init__(
        self, pool: Pool, specs: Mapping[str, BufferSpec], chunks: Sequence[StoredChunk], env_steps: int
    ) -> None:
        self._pool = pool
        self._specs = specs
        self._env_steps = env_steps
        self.chunks = [chunk for chunk in chunks if chunk.policy in specs]
        self._same_shards = not self.chunks or {chunk.shard for chunk in self.chunks} == {*range(pool.size)}
        self.shortage: CheckpointError | None = None  # why the last `write` left rows out

    def load(self, index: int, send: Callable[..., None]) -> int:
        """Send a new shard its rows, and return the env steps that they stand for. A damaged file is skipped."""
        wanted = [chunk for chunk in self.chunks if chunk.shard == index or not self._same_shards]
        held = []
        damage = []
        ends: Counter[str] = Counter()
        places: Counter[tuple[str, int]] = Counter()
        read_priorities = cache(_priorities_in)
        for chunk in wanted:
            place = places[chunk.policy, chunk.shard]
            places[chunk.policy, chunk.shard] += 1
            try:
                rows = chunk.read()
            except CheckpointError as error:
                if not (isinstance(error, DamagedFile) or self._pool.restarts[index]):
                    raise  # the next try may read it
                damage.append(error)
                send("skip_rows", chunk.policy)
                continue
            rows = _with_priorities(rows, read_priorities(chunk.priorities), place)
            if self._same_shards:
                send("load", chunk.policy, rows)
                start = ends[chunk.policy]
                ends[chunk.policy] += len(rows["link"])
                held.append(self._held(chunk, start, ends[chunk.policy]))
            else:
                pieces = list(split_rows(rows, self._pool.size))
                if index < len(pieces):
                    send("load", chunk.policy, pieces[index])
        send("loaded")

        if damage:
            logger.warning(
                "%s The replay goes on without the steps in %d of its %d files.", damage[0], len(damage), len(wanted)
            )
        elif self._same_shards and all(chunk.rows.compressed for chunk in wanted):
            self.chunks = [chunk for chunk in self.chunks if chunk.shard != index] + held
        whole = (len(wanted) - len(damage)) / max(len(wanted), 1)
        return math.ceil(whole * self._env_steps / self._pool.size)

    def write(self, to: Destination, shards: Collection[int]) -> list[StoredChunk]:
        """Put the replay in a folder, as it is now. `shards` are those that are up. The others keep their old files."""
        current: dict[int, list[StoredChunk]] = {}
        self.shortage = None
        for index in shards:
            with suppress(WorkerError):
                written = []
                for name, (oldest, end) in self._pool.ask(index, "spans").items():
                    written += self._write_buffer(to, name, index, oldest, end)
                current[index] = written
        lost = [index for index in range(self._pool.size) if index not in current]
        for index in lost:
            name = self._pool.spec.worker_name(index)
            logger.warning("The checkpoint lacks the newest steps of %s, which was lost.", name)
        if lost and not self._same_shards:  # its rows are spread over all the old files
            return self.share(to)
        chunks = [chunk for each in current.values() for chunk in each]
        for index in lost:
            for name in self._specs:
                chunks += to.share(self._of(name, index))
        return chunks

    def share(self, to: Destination) -> list[StoredChunk]:
        """Put the replay in a folder, as the last checkpoint had it."""
        buffers = dict.fromkeys((chunk.policy, chunk.shard) for chunk in self.chunks)
        return [chunk for name, index in buffers for chunk in to.share(self._of(name, index))]

    def checkpointed(self, chunks: list[StoredChunk], env_steps: int) -> None:
        """Note that the run's latest checkpoint names these chunks, which `write` returned."""
        if {chunk.rows.digest for chunk in chunks} - {chunk.rows.digest for chunk in self.chunks}:
            self._env_steps = env_steps
        if not chunks or any(isinstance(chunk, _HeldChunk) for chunk in chunks):
            self._same_shards = True
        self.chunks = chunks

    def moved_to(self, folder: AnyPath) -> None:
        """Look for the files in this folder from here on."""
        self.chunks = [StoredChunk.from_json(chunk.to_json(), folder) for chunk in self.chunks]

    def _write_buffer(self, to: Destination, name: str, index: int, oldest: int, end: int) -> list[StoredChunk]:
        """The files that still hold living rows, new ones for the rest, and the priorities of all."""
        spec = self._specs[name]
        restarts = self._pool.restarts[index]
        kept = [
            replace(chunk, priorities=None)
            for chunk in self._of(name, index)
            if isinstance(chunk, _HeldChunk) and chunk.restarts == restarts and chunk.stop > oldest
        ]
        small = min(_SMALL_SHARE * spec.capacity, _SMALL_BYTES / spec.row_bytes)
        if kept and kept[-1].stop < end and kept[-1].stop - kept[-1].start < small:
            kept.pop()
        chunks = to.share(kept)

        step = max(MESSAGE_BYTES // spec.row_bytes, 1)
        priorities = None
        try:
            first_new = chunks[-1].stop if chunks else oldest
            for start in range(first_new, end, step):
                stop = min(start + step, end)
                file = to.write(self._pool.ask(index, "export", name, start, stop))
                chunks.append(self._held(StoredChunk(name, index, file), start, stop))
            if spec.alpha and chunks:
                spans = [(chunk.start, chunk.stop) for chunk in chunks]
                priorities = to.write(self._pool.ask(index, "export_priorities", name, spans))
        except CheckpointError as error:
            self.shortage = error
        return [replace(chunk, priorities=priorities) for chunk in chunks]

    def _of(self, name: str, index: int) -> list[StoredChunk]:
        return [chunk for chunk in self.chunks if (chunk.policy, chunk.shard) == (name, index)]

    def _held(self, chunk: StoredChunk, start: int, stop: int) -> _HeldChunk:
        restarts = self._pool.restarts[chunk.shard]
        return _HeldChunk(
            chunk.policy, chunk.shard, chunk.rows, chunk.priorities, restarts=restarts, start=start, stop=stop
        )


def _priorities_in(file: ReplayFile | None) -> Arrays:
    try:
        return file.read() if file else {}
    except CheckpointError as error:
        logger.warning("%s The replay's steps have the priorities that they were first saved with.", error)
        return {}


def _with_priorities(rows: Arrays, priorities: Arrays, place: int) -> Arrays:
    """A chunk's oldest rows have none there if they had been overwritten by then."""
    if str(place) not in priorities:
        return rows
    newer = priorities[str(place)]
    errors = np.concatenate([rows["error"][: len(rows["error"]) - len(newer)], newer])
    return rows | {"error": errors, MAX_ERROR: priorities[MAX_ERROR]}


def split_rows(rows: Arrays, count: int) -> Iterator[Arrays]:
    """Equal runs of the rows, with no link from one to another."""
    columns = {name: column for name, column in rows.items() if name not in (INCOMING, MAX_ERROR)}
    for places in np.array_split(np.arange(len(rows["link"])), count):
        if len(places):
            piece = some_rows(columns, places)
            piece["link"][places + piece["link"] > places[-1]] = 0
            yield piece
