"""A pool of replay shards, as the driver sees it. Each runner feeds one shard, so that its lanes stay whole."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import Pending, Role
from ray_rl.fragment import Fragment
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.memory import require_room
from ray_rl.replay.shard import Shard
from ray_rl.runs.checkpoint import ReplayChunk, StoredChunk
from ray_rl.seeds import Stream, derive

MESSAGE_BYTES = 1 << 24  # rows travel, and are saved, in pieces of about this size
_UNANSWERED = 8  # calls that a shard may be behind by before the driver waits for it
_ENOUGH_TO_JUDGE = 200  # rows that show how well observations compress


class Shards:
    """Making one only asks for its actors. `start` waits for them."""

    def __init__(
        self, specs: Mapping[str, BufferSpec], role: Role, placement: Placement, seed: int, iteration: int
    ) -> None:
        count = max(role.count, 1)
        self.specs = {name: replace(spec, capacity=-(-spec.capacity // count)) for name, spec in specs.items()}
        factories = [partial(Shard, self.specs, derive(seed, Stream.REPLAY, iteration, i)) for i in range(count)]
        self.pool = placement.pool(role, factories)
        self.filled: set[int] = set()  # the shards that hold anything
        self._unanswered: list[deque[Pending]] = [deque() for _ in range(count)]
        self._unjudged = {name for name, spec in specs.items() if spec.compress}
        self._full_bytes = {name: float(spec.fixed_bytes) for name, spec in self.specs.items()}

    def start(self, chunks: Sequence[StoredChunk]) -> None:
        self.pool.wait_until_started()
        self._room = self.pool.ask_all("room")
        self._check_room()
        self.pool.ask_all("allocate")
        for stored in chunks:
            if stored.policy in self.specs:
                self.filled.add(index := stored.shard % self.pool.size)
                self.pool.ask(index, "load", stored.policy, stored.read())
        self.pool.ask_all("loaded")

    def add(self, runner: int, number: int, fragments: Mapping[str, Fragment]) -> None:
        self.filled.add(index := runner % self.pool.size)
        self.tell(index, "add", runner, number, fragments)
        if self._unjudged & fragments.keys():
            self._judge_compression(index)

    def tell(self, index: int, method: str, *arguments: Any) -> None:
        """A call that is not waited for, unless the shard is too far behind."""
        calls = self._unanswered[index]
        calls.append(self.pool.submit(method, {index: arguments}))
        if len(calls) > _UNANSWERED:
            calls.popleft().results()

    def sizes(self) -> dict[str, list[int]]:
        """Each policy's rows and bytes."""
        for calls in self._unanswered:
            while calls:
                calls.popleft().results()
        each = self.pool.ask_all("sizes")
        return {name: np.sum([sizes[name] for sizes in each], 0).tolist() for name in self.specs}

    def export(self) -> Iterator[ReplayChunk]:
        for index, sizes in enumerate(self.pool.ask_all("sizes")):
            for name, (rows, _) in sizes.items():
                step = max(MESSAGE_BYTES // self.specs[name].row_bytes, 1)
                for start in range(0, rows, step):
                    yield ReplayChunk(name, index, self.pool.ask(index, "export", name, start, start + step))

    def close(self) -> None:
        self.pool.close()

    def _judge_compression(self, index: int) -> None:
        """What compressed observations take is known only once there are some."""
        for name, (rows, size) in self.pool.ask(index, "sizes").items():
            if name in self._unjudged and rows >= min(_ENOUGH_TO_JUDGE, self.specs[name].capacity):
                self._unjudged.remove(name)
                self._full_bytes[name] = size / rows * self.specs[name].capacity
                self._check_room()

    def _check_room(self) -> None:
        neighbours, compressed = Counter(self.pool.node_ids), any(spec.compress for spec in self.specs.values())
        for node, room in zip(self.pool.node_ids, self._room, strict=True):
            require_room(neighbours[node] * sum(self._full_bytes.values()), room, compressed=compressed)
