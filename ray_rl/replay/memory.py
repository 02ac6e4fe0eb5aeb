"""How much memory a node has left for replay."""

from contextlib import suppress
from pathlib import Path

import psutil

from ray_rl.core.errors import ConfigError

# A container's limit and the memory in use that cannot be given back, for cgroups 2 and 1.
_CGROUPS = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))


def available_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    free = psutil.virtual_memory().available
    for limit, statistics, key in _CGROUPS:
        with suppress(OSError, ValueError, KeyError):  # no such file, or no limit
            used = dict(line.split() for line in (cgroup / statistics).read_text().splitlines())[key]
            free = min(free, int((cgroup / limit).read_text()) - int(used))
    return free


def require_room(needed: float, available: float, *, compressed: bool) -> None:
    if needed > available:
        advice = "" if compressed else ", or set compress_observations"
        raise ConfigError(
            f"the full replay would take {_size(needed)} on one node, which has {_size(available)} free. "
            f"Lower buffer_size{advice}.",
            "buffer_size",
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
