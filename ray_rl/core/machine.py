"""The processors and memory that this process may really use, within a container's limits."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# A container's limit and the memory in use that cannot be given back, for cgroups 2 and 1.
_MEMORY = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))
_CPU = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # a quota of time, and its period


def cpu_count(cgroup: Path = CGROUP) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _CPU:
        with suppress(OSError, ValueError):  # no such file, or no limit
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def available_bytes(cgroup: Path = CGROUP) -> int:
    free = psutil.virtual_memory().available
    for limit, statistics, key in _MEMORY:
        with suppress(OSError, ValueError, KeyError):  # no such file, or no limit
            used = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())[key]
            free = min(free, int((cgroup / limit).read_text()) - int(used))
    return free


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
