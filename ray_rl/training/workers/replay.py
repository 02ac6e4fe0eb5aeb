"""A pool of replay shards, as the driver sees it. Each runner feeds one shard, so that its lanes stay whole."""

import logging
import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import Call, PoolSpec, WorkerId
from ray_rl.core import tree
from ray_rl.core.errors import WorkerError, WorkerLost
from ray_rl.core.fragment import Fragment
from ray_rl.core.seeds import SeedStream, derive
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.memory import require_room
from ray_rl.replay.shard import Drawn, ReplayShard
from ray_rl.storage.checkpoint import ReplayChunk, StoredChunk

logger = logging.getLogger(__name__)

MESSAGE_BYTES = 1 << 24  # rows travel, and are saved, in pieces of about this size
_UNANSWERED = 8  # calls that a shard may be behind by before the driver waits for it
_ENOUGH_TO_JUDGE = 200  # rows that show how well observations compress


@dataclass
class _Slot:
    """What the driver knows of one life of one shard."""

    index: int
    life: int
    env_steps: int = 0  # that have gone into it
    credit: float = 0.0  # draws that it is owed
    unanswered: deque[Call] = field(default_factory=deque)


class Draw:
    """Batches that a shard has been asked for."""

    def __init__(self, shards: "ReplayClient", slot: _Slot, call: Call) -> None:
        self._shards, self._slot, self._call = shards, slot, call

    def batches(self) -> Drawn:
        try:
            drawn = self._call.result()
        except WorkerLost:
            return {}
        self._shards.pool.reset_failures(self._slot.index)
        return drawn

    def prioritise(self, errors: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        self._shards.tell(self._slot, "prioritise", errors)


class ReplayClient:
    """A shard that is lost comes back empty, and meanwhile its runners feed the others."""

    def __init__(self, role: PoolSpec, placement: Placement, seed: int, iteration: int) -> None:
        def factory(worker: WorkerId) -> Any:
            return partial(ReplayShard, derive(seed, SeedStream.REPLAY, iteration, worker.index, worker.restarts))

        self.pool = placement.pool(role, factory)
        self._slots: dict[int, _Slot] = {}

    @property
    def env_steps(self) -> int:
        """That have gone into the shards that there are now."""
        return sum(slot.env_steps for slot in self._current())

    def start(self, specs: Mapping[str, BufferSpec], chunks: Sequence[StoredChunk], env_steps: int) -> None:
        """`chunks` are a checkpoint's, which had seen `env_steps`."""
        pool = self.pool
        self.specs = {name: replace(spec, capacity=-(-spec.capacity // pool.size)) for name, spec in specs.items()}
        self._unjudged = {name for name, spec in specs.items() if spec.compress}
        self._full_bytes = {name: float(spec.fixed_bytes) for name, spec in self.specs.items()}
        self._room = [math.inf] * pool.size
        for index in range(pool.size):
            with suppress(WorkerLost):
                self._room[index] = pool.ask(index, "room")
        self._check_room()
        chunks = [stored for stored in chunks if stored.policy in specs]
        alike = {stored.shard for stored in chunks} == {*range(pool.size)}
        for stored in chunks:
            pieces = {stored.shard: stored.read()} if alike else dict(enumerate(_dealt(stored.read(), pool.size)))
            for index, rows in pieces.items():
                self.tell(self._slot_for(index), "load", stored.policy, rows)
        for slot in self._current():
            slot.env_steps = math.ceil(env_steps / pool.size)
            self.tell(slot, "loaded")
        for index in range(pool.size):
            self._slot_for(index)
        self.sizes()

    def add(self, runner: int, number: int, fragments: Mapping[str, Fragment], env_steps: int) -> None:
        slot = self._slot_for(runner)
        slot.env_steps += env_steps
        self.tell(slot, "add", runner, number, fragments)
        if self._unjudged & fragments.keys():
            self._judge_compression(slot)

    def draw(self, count: int, beta: float) -> Draw | None:
        """From the shards in turn, each as often as its share of the steps."""
        if not (filled := [slot for slot in self._current() if slot.env_steps]):
            return None
        held = [min(slot.env_steps, *(spec.capacity for spec in self.specs.values())) for slot in filled]
        for slot, steps in zip(filled, held, strict=True):
            slot.credit += steps / sum(held)
        slot = max(filled, key=lambda slot: slot.credit)
        slot.credit -= 1
        return Draw(self, slot, self.pool.call(slot.index, "draw", count, beta))

    def tell(self, slot: _Slot, method: str, *arguments: Any) -> None:
        """A call that is not waited for, unless the shard is too far behind."""
        if slot.life == self.pool.restarts[slot.index]:
            slot.unanswered.append(self.pool.call(slot.index, method, *arguments))
            if len(slot.unanswered) > _UNANSWERED:
                with suppress(WorkerLost):
                    slot.unanswered.popleft().result()

    def sizes(self) -> dict[str, list[int]]:
        """Each policy's rows and bytes."""
        each = [self._sizes_of(slot) for slot in self._current()]
        return {name: [sum(sizes[name][i] for sizes in each if sizes) for i in (0, 1)] for name in self.specs}

    def export(self) -> Iterator[ReplayChunk]:
        """Whatever has become of a shard, the weights must still be saved. The pool ends the run afterwards."""
        for slot in self._current():
            try:
                for name, (rows, _) in self.pool.ask(slot.index, "sizes").items():
                    step = max(MESSAGE_BYTES // self.specs[name].row_bytes, 1)
                    for start in range(0, rows, step):
                        yield ReplayChunk(
                            name, slot.index, self.pool.ask(slot.index, "export", name, start, start + step)
                        )
            except WorkerError:
                logger.warning(
                    "The checkpoint lacks the steps of %s, which was lost.", self.pool.spec.worker_name(slot.index)
                )

    def _current(self) -> list[_Slot]:
        return [slot for _, slot in sorted(self._slots.items()) if slot.life == self.pool.restarts[slot.index]]

    def _slot_for(self, runner: int) -> _Slot:
        up, index = self.pool.wait_for_any(), runner % self.pool.size
        index = index if index in up else up[runner % len(up)]
        if index not in self._slots or self._slots[index].life != self.pool.restarts[index]:
            self._slots[index] = _Slot(index, self.pool.restarts[index])
            self.tell(self._slots[index], "allocate", self.specs)
        return self._slots[index]

    def _sizes_of(self, slot: _Slot) -> dict[str, tuple[int, int]]:
        try:
            while slot.unanswered:
                slot.unanswered.popleft().result()
            return self.pool.ask(slot.index, "sizes") if slot in self._current() else {}
        except WorkerLost:
            return {}

    def _judge_compression(self, slot: _Slot) -> None:
        """What compressed observations take is known only once there are some."""
        for name, (rows, size) in self._sizes_of(slot).items():
            if name in self._unjudged and rows >= min(_ENOUGH_TO_JUDGE, self.specs[name].capacity):
                self._unjudged.remove(name)
                self._full_bytes[name] = size / rows * self.specs[name].capacity
                self._check_room()

    def _check_room(self) -> None:
        neighbours, compressed = Counter(self.pool.node_ids), any(spec.compress for spec in self.specs.values())
        for node, room in zip(self.pool.node_ids, self._room, strict=True):
            require_room(neighbours[node] * sum(self._full_bytes.values()), room, compressed=compressed)


def _dealt(rows: dict[str, np.ndarray], count: int) -> Iterator[dict[str, np.ndarray]]:
    """Equal runs of the rows, with no link from one to another."""
    for places in np.array_split(np.arange(len(rows["link"])), count):
        if len(places):
            piece = tree.select(rows, places)
            piece["link"][places + piece["link"] > places[-1]] = 0
            yield piece
