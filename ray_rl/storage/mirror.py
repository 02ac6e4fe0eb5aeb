"""Keeping a remote folder up to date with a local one. A run is written to a disk first, and copied from there."""

import json
import posixpath
from collections.abc import Iterable
from pathlib import Path

from ray_rl.storage.checkpoint import MANIFEST, superseded
from ray_rl.storage.paths import RemotePath


class Mirror:
    """A file that is missing locally says nothing about the store. Only a new checkpoint removes anything there: the
    arrays of the one that it replaces.
    """

    def __init__(self, local: Path, remote: RemotePath) -> None:
        self.local, self.remote = local, remote
        # The store's files, each with its local time and size when the two sides last agreed.
        self.stored: dict[str, tuple[int, int] | None] = dict.fromkeys(remote.files())

    def pull(self, names: Iterable[str]) -> None:
        for name in list(names):
            (self.remote / name).download(self.local / name)
            self.stored[name] = self._stamp(name)

    def push(self) -> None:
        """Upload changed files, a checkpoint's JSON after everything that it refers to."""
        files = (path for path in self.local.rglob("*") if path.is_file() and not path.name.startswith("."))
        stamps = {name: self._stamp(name) for name in (path.relative_to(self.local).as_posix() for path in files)}
        for name in sorted(stamps, key=lambda name: (name.endswith(MANIFEST), name.endswith(".jsonl"))):
            if self.stored.get(name) != stamps[name]:
                (self.remote / name).upload(self.local / name)
                if posixpath.basename(name) == MANIFEST:
                    self._remove_superseded(name)
                self.stored[name] = stamps[name]

    def _remove_superseded(self, manifest: str) -> None:
        folder = posixpath.dirname(manifest)
        beside = [posixpath.basename(name) for name in self.stored if posixpath.dirname(name) == folder]
        for name in superseded(json.loads((self.local / manifest).read_bytes()), beside):
            (self.remote / posixpath.join(folder, name)).unlink()
            del self.stored[posixpath.join(folder, name)]

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.local / name).stat()
        return status.st_mtime_ns, status.st_size
