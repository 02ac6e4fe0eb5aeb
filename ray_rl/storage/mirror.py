"""Keeping a remote folder up to date with a local one. A run is written to a disk first, and copied from there."""

import json
import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ray_rl.storage.checkpoint import MANIFEST, superseded
from ray_rl.storage.files import writing
from ray_rl.storage.paths import RemotePath

_UPLOAD = ".upload-"


class Changes:
    """Hard links to some of a folder's files, in a hidden folder there. A link keeps a file that is then replaced."""

    def __init__(self, local: Path, stamps: dict[str, tuple[int, int]]) -> None:
        self.stamps = stamps
        with writing(f"to {local}"):
            self._scratch = tempfile.TemporaryDirectory(prefix=_UPLOAD, dir=local, ignore_cleanup_errors=True)
            self.folder = Path(self._scratch.name)
            for name in list(stamps):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(local / name, self.folder / name)
                except FileNotFoundError:
                    del stamps[name]
                except OSError:  # the disk has no links
                    shutil.copyfile(local / name, self.folder / name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def discard(self) -> None:
        self._scratch.cleanup()


class Mirror:
    """A file that is missing locally says nothing about the store. Only a new checkpoint removes anything there: the
    arrays of the one that it replaces. `confirm` raises once the remote folder has another owner.
    """

    def __init__(self, local: Path, remote: RemotePath, confirm: Callable[[], None] = lambda: None) -> None:
        self.local, self.remote, self._confirm = local, remote, confirm
        # The store's files, each with its local time and size when the two sides last agreed.
        self.stored: dict[str, tuple[int, int] | None] = dict.fromkeys(remote.files())

    def pull(self, names: Iterable[str]) -> None:
        for name in list(names):
            (self.remote / name).download(self.local / name)
            self.stored[name] = self._stamp(name)

    def push(self) -> None:
        with self.changes() as changes:
            self.upload(changes)

    def changes(self) -> Changes:
        """The files that the store lacks, as they are now, whatever becomes of them before they are uploaded."""
        names = []
        for parent, folders, files in os.walk(self.local):
            folders[:] = [name for name in folders if not name.startswith(_UPLOAD)]
            inside = Path(parent).relative_to(self.local)
            names += [(inside / name).as_posix() for name in files if not name.startswith(".")]
        stamps = {}
        for name in names:
            with suppress(FileNotFoundError):  # the user may be removing old videos
                stamps[name] = self._stamp(name)
        changed = {name for name in stamps if self.stored.get(name) != stamps[name]}
        # An upload that is under way may remove arrays that a later checkpoint has again.
        checkpoints = {posixpath.dirname(name) for name in changed if posixpath.basename(name) == MANIFEST}
        changed |= {name for name in stamps if posixpath.dirname(name) in checkpoints}
        return Changes(self.local, {name: stamps[name] for name in changed})

    def upload(self, changes: Changes) -> None:
        """A checkpoint's JSON goes after everything that it refers to."""
        for name in sorted(changes.stamps, key=lambda name: (name.endswith(MANIFEST), name.endswith(".jsonl"), name)):
            if self.stored.get(name) != changes.stamps[name]:
                (self.remote / name).upload(changes.folder / name, self._confirm)
                if posixpath.basename(name) == MANIFEST:
                    self._remove_superseded(name, json.loads((changes.folder / name).read_bytes()))
                self.stored[name] = changes.stamps[name]

    def _remove_superseded(self, manifest: str, content: dict[str, Any]) -> None:
        folder = posixpath.dirname(manifest)
        beside = [posixpath.basename(name) for name in self.stored if posixpath.dirname(name) == folder]
        for name in superseded(content, beside):
            (self.remote / posixpath.join(folder, name)).unlink()
            del self.stored[posixpath.join(folder, name)]

    def _stamp(self, name: str) -> tuple[int, int]:
        status = (self.local / name).stat()
        return status.st_mtime_ns, status.st_size
