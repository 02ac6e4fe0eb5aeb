"""The processors and memory that this process may really use, within a container's limits."""

import math
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# A container's limit and the memory in use that cannot be given back, for cgroups 2 and 1.
_MEMORY = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))
_CPU = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # a quota of time, and its period
_ESTIMATE_EVERY_S = 0.5  # the system counts time in hundredths of a second
_SPARED = 0.3  # of a core, that others may use without its counting as taken


def cpu_count(cgroup: Path = CGROUP) -> int:
    count = len(_cores())
    for names in _CPU:
        with suppress(OSError, ValueError):  # no such file, or no limit
            text = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count


class FreeCores:
    """How many cores other processes leave to this one. Threads that wait for each other crawl on a shared core.

    Only the time `during` this process's own work counts, since its runners may be busy at other times.
    """

    def __init__(self) -> None:
        self.count = cpu_count()
        self._seconds = 0.0  # since the last estimate
        self._others = 0.0  # the seconds that others have had on the cores since then
        self._made: tuple[float, float] | None = time.monotonic(), _others_seconds()

    @contextmanager
    def during(self) -> Iterator[int]:
        """It gives the count to use for this work."""
        if self._made:  # for want of any work so far, the first estimate is from the time since it was made
            self._measure(*self._made)
        self._made = None
        began = time.monotonic()
        others = _others_seconds()
        yield self.count
        self._measure(began, others)

    def _measure(self, began: float, others: float) -> None:
        self._seconds += time.monotonic() - began
        self._others += _others_seconds() - others
        if self._seconds >= _ESTIMATE_EVERY_S:
            free = len(_cores()) - self._others / self._seconds
            self.count = max(min(math.floor(free + _SPARED), cpu_count()), 1)
            self._seconds = 0.0
            self._others = 0.0


def _cores() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def _others_seconds() -> float:
    cores = _cores()
    busy = (each.user + each.system for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
    return sum(busy) - time.process_time()


def available_bytes(cgroup: Path = CGROUP) -> int:
    free = psutil.virtual_memory().available
    for limit, statistics, key in _MEMORY:
        with suppress(OSError, ValueError, KeyError):  # no such file, or no limit
            lines = (cgroup / statistics).read_text().splitlines()
            used = dict(line.split() for line in lines)[key]
            allowed = (cgroup / limit).read_text()
            free = min(free, int(allowed) - int(used))
    return free


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
