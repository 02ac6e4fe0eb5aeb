"""The worker that holds a share of every policy's replay."""

from collections.abc import Mapping, Sequence

import numpy as np

from ray_rl.core import Batch, Fragment
from ray_rl.core.errors import ConfigError
from ray_rl.core.machine import available_bytes, in_words
from ray_rl.replay.buffer import BufferSpec, ReplayBuffer
from ray_rl.storage.replay_files import packed

Drawn = dict[str, tuple[np.ndarray, list[Batch]]]  # by policy, as `ReplayBuffer.draw` returns them


class ReplayShard:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._buffers: dict[str, ReplayBuffer] = {}
        self._numbers: dict[int, int] = {}  # the number of each runner's last rollout

    def room(self) -> int:
        return available_bytes()

    def allocate(self, specs: Mapping[str, BufferSpec]) -> None:
        self._buffers = {name: ReplayBuffer(spec) for name, spec in specs.items()}

    def add(self, runner: int, number: int, fragments: Mapping[str, Fragment] | None) -> None:
        """`fragments` is None if they were lost with their node. The runner's next ones then continue nothing."""
        if fragments is None:
            return
        if self._numbers.pop(runner, None) != number - 1:
            for buffer in self._buffers.values():
                buffer.cut(runner)
        for name, fragment in fragments.items():
            self._buffers[name].add(runner, fragment)
        self._numbers[runner] = number

    def draw(self, count: int, beta: float) -> Drawn:
        return {name: each.draw(count, beta, self._rng) for name, each in self._buffers.items() if each.can_draw}

    def prioritise(self, errors: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        for name, (ids, sizes) in errors.items():
            self._buffers[name].prioritise(ids, sizes)

    def sizes(self) -> dict[str, tuple[int, int]]:
        """Each policy's rows and bytes."""
        return {name: (buffer.ring.size, buffer.ring.bytes) for name, buffer in self._buffers.items()}

    def spans(self) -> dict[str, tuple[int, int]]:
        """The ids that each policy's rows have: from the first number up to the second."""
        return {name: (buffer.ring.oldest, buffer.ring.end) for name, buffer in self._buffers.items()}

    def export(self, name: str, start: int, stop: int) -> bytes:
        return packed(self._buffers[name].export(start, stop))

    def export_priorities(self, name: str, spans: Sequence[tuple[int, int]]) -> bytes:
        return packed(self._buffers[name].export_priorities(spans))

    def load(self, name: str, rows: dict[str, np.ndarray]) -> None:
        self._buffers[name].load(rows)

    def skip_rows(self, name: str) -> None:
        self._buffers[name].skip_rows()

    def loaded(self) -> None:
        for buffer in self._buffers.values():
            buffer.loaded()

    def close(self) -> None:
        for buffer in self._buffers.values():
            buffer.close()
        self._buffers = {}


def require_room(needed: float, available: float, *, compressed: bool, recorded: int = 0) -> None:
    """`recorded` are the steps that the replay holds besides `buffer_size`."""
    if needed > available:
        advice = "" if compressed else ", or set compress_observations"
        if recorded:
            advice += f". It also holds all the {recorded:,} steps of input, so fewer episodes there need less"
        raise ConfigError(
            f"the full replay would take {in_words(needed)} on one node, which has {in_words(available)} free. "
            f"Lower buffer_size{advice}.",
            "buffer_size",
        )
