"""A pool of replay shards, as the driver sees it. Each runner feeds one shard, so that its lanes stay whole."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ray_rl.cluster.pool import Call, Pool
from ray_rl.core.errors import WorkerLost
from ray_rl.env_runners.rollout import Rollout
from ray_rl.pipeline.clients.prefill import RECORDER, Prefill
from ray_rl.pipeline.clients.stored_replay import StoredReplay
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.shard import Drawn, require_room
from ray_rl.storage.replay_files import Destination, StoredChunk

_MAX_UNANSWERED = 8  # calls that a shard may be behind by before the driver waits for it
_ROWS_TO_MEASURE = 200  # rows that show how well observations compress


@dataclass
class _ShardState:
    """What the driver knows of one shard, until it is replaced."""

    index: int
    restarts: int
    env_steps: int = 0  # that have gone into it
    credit: float = 0.0  # how far it is behind its fair share of draws
    unanswered: deque[Call] = field(default_factory=deque)


class Draw:
    """Batches that a shard has been asked for."""

    def __init__(self, client: "ReplayClient", shard: _ShardState, call: Call) -> None:
        self._client = client
        self._shard = shard
        self._call = call

    def batches(self) -> Drawn:
        try:
            drawn = self._call.result()
        except WorkerLost:
            return {}
        self._client.pool.reset_failures(self._shard.index)
        return drawn

    def prioritise(self, errors: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        self._client.send(self._shard, "prioritise", errors)


class ReplayClient:
    """A shard that is lost comes back with what the last checkpoint stored. Meanwhile its runners feed the others."""

    def __init__(
        self,
        pool: Pool,
        specs: Mapping[str, BufferSpec],
        chunks: Sequence[StoredChunk],
        env_steps: int,
        prefill: Prefill | None = None,
    ) -> None:
        """Allocate the buffers, and load the `chunks` of a checkpoint that was written after `env_steps`.

        For as long as no checkpoint has the replay, a new shard gets its share of the `prefill` instead.
        """
        self.pool = pool
        self._prefill = prefill
        self._shards: dict[int, _ShardState] = {}
        self.specs = {
            name: replace(spec, capacity=math.ceil(spec.capacity / pool.size)) for name, spec in specs.items()
        }
        self._unmeasured = {name for name, spec in specs.items() if spec.compress}
        self._full_bytes = {name: float(spec.fixed_bytes) for name, spec in self.specs.items()}
        self._room = [math.inf] * pool.size
        for index in range(pool.size):
            with suppress(WorkerLost):
                self._room[index] = pool.ask(index, "room")
        self._check_room()
        self.stored = StoredReplay(pool, self.specs, chunks, env_steps)
        self._fill_new_shards()
        self.sizes()

    @property
    def env_steps(self) -> int:
        """The env steps that have gone into the shards that are alive now."""
        return sum(shard.env_steps for shard in self._current())

    def add(self, runner: int, rollout: Rollout) -> None:
        shard = self._shard_for(runner)
        shard.env_steps += rollout.env_steps
        self.send(shard, "add", runner, rollout.number, rollout.fragments)
        if self._unmeasured & rollout.summaries.keys():
            self._measure_compression(shard)

    def draw(self, count: int, beta: float) -> Draw | None:
        """Ask the next shard for `count` batches. Each is asked in proportion to the steps that it holds."""
        filled = [shard for shard in self._current() if shard.env_steps]
        if not filled:
            return None
        capacity = min(spec.capacity for spec in self.specs.values())
        held = [min(shard.env_steps, capacity) for shard in filled]
        for shard, steps in zip(filled, held, strict=True):
            shard.credit += steps / sum(held)
        shard = max(filled, key=lambda shard: shard.credit)
        shard.credit -= 1
        return Draw(self, shard, self.pool.call(shard.index, "draw", count, beta))

    def send(self, shard: _ShardState, method: str, *arguments: Any) -> None:
        """Send a call without waiting for it, unless the shard is too far behind."""
        if shard.restarts == self.pool.restarts[shard.index]:
            shard.unanswered.append(self.pool.call(shard.index, method, *arguments))
            if len(shard.unanswered) > _MAX_UNANSWERED:
                with suppress(WorkerLost):
                    shard.unanswered.popleft().result()

    def sizes(self) -> dict[str, list[int]]:
        """Each policy's rows and bytes."""
        totals = {name: [0, 0] for name in self.specs}
        for shard in self._current():
            for name, (rows, size) in self._sizes_of(shard).items():
                totals[name][0] += rows
                totals[name][1] += size
        return totals

    def write(self, to: Destination) -> list[StoredChunk]:
        """Put the replay in a checkpoint's folder. For a shard that is lost, that is what the last checkpoint had."""
        return self.stored.write(to, [shard.index for shard in self._current()])

    def _current(self) -> list[_ShardState]:
        return [shard for _, shard in sorted(self._shards.items()) if shard.restarts == self.pool.restarts[shard.index]]

    def _shard_for(self, runner: int) -> _ShardState:
        up = self._fill_new_shards()
        index = runner % self.pool.size
        return self._shards[index if index in up else up[runner % len(up)]]

    def _fill_new_shards(self) -> list[int]:
        """Returns the shards that are up. A new one does not wait for its own runners, which may be slow or lost."""
        up = self.pool.wait_for_any()
        filled = {shard.index for shard in self._current()}
        for index in up:
            if index not in filled:
                self._shards[index] = self._fill(index)
        return up

    def _fill(self, index: int) -> _ShardState:
        shard = _ShardState(index, self.pool.restarts[index])
        self.send(shard, "allocate", self.specs)
        shard.env_steps = self.stored.load(index, partial(self.send, shard))
        if self._prefill and not self.stored.chunks:
            for fragments in self._prefill.share(index, self.pool.size):
                self.send(shard, "add", RECORDER, 0, fragments)
        return shard

    def _sizes_of(self, shard: _ShardState) -> dict[str, tuple[int, int]]:
        try:
            while shard.unanswered:
                shard.unanswered.popleft().result()
            return self.pool.ask(shard.index, "sizes") if shard in self._current() else {}
        except WorkerLost:
            return {}

    def _measure_compression(self, shard: _ShardState) -> None:
        """Check the memory again once there are enough rows to show how well they compress."""
        for name, (rows, size) in self._sizes_of(shard).items():
            if name in self._unmeasured and rows >= min(_ROWS_TO_MEASURE, self.specs[name].capacity):
                self._unmeasured.remove(name)
                self._full_bytes[name] = size / rows * self.specs[name].capacity
                self._check_room()

    def _check_room(self) -> None:
        neighbours = Counter(self.pool.node_ids)
        compressed = any(spec.compress for spec in self.specs.values())
        for node, room in zip(self.pool.node_ids, self._room, strict=True):
            needed = neighbours[node] * sum(self._full_bytes.values())
            require_room(needed, room, compressed=compressed, recorded=self._prefill.steps if self._prefill else 0)
