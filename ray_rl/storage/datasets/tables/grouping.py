"""Bringing the rows of each key together, in a fixed amount of memory and in time that is linear in the rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from ray_rl.core.errors import ConfigError
from ray_rl.core.machine import available_bytes, in_words
from ray_rl.storage.datasets.tables.rows import joined, taken
from ray_rl.storage.datasets.tables.scratch import Scratch

PIECE_BYTES = 16 << 20
_BITS = 12  # of a key, that choose its bucket
_COPIES = 4  # of a piece, while it is arranged


def pieces(batches: Iterable[np.ndarray], place: Callable[[Any], str]) -> Iterator[np.ndarray]:
    """Each piece has all the rows of its keys, a key's in the order given. Every batch is read before the first piece.

    Rows that do not fit in one piece go to disk in runs that are sorted by bucket. A piece is then a range of buckets,
    from every run.
    """
    runs = _runs(batches)
    first = next(runs, None)
    second = next(runs, None)
    if first is None:
        return
    if second is None:
        yield first
        return
    disk = Scratch(first.dtype)
    bounds = np.array([_spill(run, disk) for run in chain([first, second], runs)])  # [runs, buckets + 1]
    before = (bounds - bounds[:, :1]).sum(0) * first.itemsize  # the bytes in all earlier buckets
    del first, second
    low = 0
    while before[low] < before[-1]:
        high = max(np.searchsorted(before, before[low] + PIECE_BYTES, "right") - 1, low + 1)
        ranges = [(start, stop - start) for start, stop in bounds[:, [low, high]].tolist() if stop > start]
        size = _COPIES * (before[high] - before[low])
        if size > max(available_bytes(), _COPIES * PIECE_BYTES):
            start, count = max(ranges, key=lambda each: each[1])
            raise ConfigError(
                f"the episode of {place(disk.read(start + count // 2, 1)[0])} needs {in_words(size)}, which is more "
                "than is free. Cut it up, as by adding a column with the day to input_columns.episode.",
                "input",
            )
        if ranges:
            yield joined([disk.read(start, count) for start, count in ranges])
        low = high
    disk.close()


def _runs(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    waiting = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= PIECE_BYTES:
            yield joined(waiting)
            waiting = []
            size = 0
    if waiting:
        yield joined(waiting)


def _spill(run: np.ndarray, disk: Scratch) -> np.ndarray:
    """Returns the row on disk at which each bucket starts, and the end of the last."""
    buckets = (run["key"] >> np.uint64(64 - _BITS)).astype(np.uint16)
    bounds = disk.count + np.r_[0, np.bincount(buckets, minlength=1 << _BITS).cumsum()]
    disk.append(taken(run, np.argsort(buckets, kind="stable")))
    return bounds
