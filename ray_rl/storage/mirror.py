"""Keeping a remote folder up to date with a local one. A run is written to a disk first, and copied from there."""

from collections.abc import Iterable
from pathlib import Path

from ray_rl.storage.checkpoint import MANIFEST
from ray_rl.storage.paths import RemotePath


class Mirror:
    def __init__(self, local: Path, remote: RemotePath) -> None:
        self.local, self.remote = local, remote
        self._copied: dict[str, tuple[int, int]] = {}  # each file's time and size when the two sides last agreed

    def pull(self, names: Iterable[str]) -> None:
        for name in names:
            (self.remote / name).download(self.local / name)
            self._copied[name] = self._stamp(name)

    def track(self, names: Iterable[str]) -> None:
        """Track remote files without downloading them, so that the next `push` replaces or removes them."""
        self._copied |= {name: (0, 0) for name in names if name not in self._copied}

    def push(self) -> None:
        """Upload changed files, a checkpoint's JSON after everything it refers to. Then remove the deleted ones."""
        files = (path for path in self.local.rglob("*") if path.is_file() and not path.name.startswith("."))
        stamps = {name: self._stamp(name) for name in (path.relative_to(self.local).as_posix() for path in files)}
        for name in sorted(stamps, key=lambda name: (name.endswith(MANIFEST), name.endswith(".jsonl"))):
            if self._copied.get(name) != stamps[name]:
                (self.remote / name).upload(self.local / name)
                self._copied[name] = stamps[name]
        for name in self._copied.keys() - stamps.keys():
            (self.remote / name).unlink()
            del self._copied[name]

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.local / name).stat()
        return status.st_mtime_ns, status.st_size
