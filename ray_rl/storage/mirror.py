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
from ray_rl.storage.paths import RemotePath, is_partial

_UPLOAD = ".upload-"
_HELD = ".held"


def _link(file: Path, to: Path) -> None:
    """Give the file a second name, which keeps it when the first is replaced or removed."""
    to.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, to)
    except OSError:  # the disk has no links
        shutil.copy2(file, to)


def _source(local: Path, name: str) -> Path:
    held = local / _HELD / name
    return held if held.exists() else local / name


def _files_in(folder: Path) -> list[str]:
    """The relative paths of its files, without the hidden ones and without symbolic links, which may lead anywhere."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((_UPLOAD, _HELD))]
        paths = [Path(parent, name) for name in files if not name.startswith(".")]
        names += [path.relative_to(folder).as_posix() for path in paths if not path.is_symlink()]
    return names


def _upload_order(name: str) -> tuple[bool, bool, str]:
    """Results go after the videos that they name, and a checkpoint's JSON after everything that it refers to."""
    return name.endswith(MANIFEST), name.endswith(".jsonl"), name


class Changes:
    """Hard links to some of a folder's files, in a hidden folder there."""

    def __init__(self, local: Path, stamps: dict[str, tuple[int, int]]) -> None:
        self.stamps = stamps
        with writing(f"to {local}"):
            self._scratch = tempfile.TemporaryDirectory(prefix=_UPLOAD, dir=local, ignore_cleanup_errors=True)
            self.folder = Path(self._scratch.name)
            for name in list(stamps):
                try:
                    _link(_source(local, name), self.folder / name)
                except FileNotFoundError:
                    del stamps[name]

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
        self.local = local
        self.remote = remote
        self._confirm = confirm
        # The store's files, each with its local time and size when the two sides last agreed.
        self.stored: dict[str, tuple[int, int] | None] = dict.fromkeys(remote.files())
        self._upload_failed = False

    def hold(self, file: Path) -> None:
        """Keep this file until the store has it, even if it is removed meanwhile. It must not change."""
        name = file.relative_to(self.local).as_posix()
        held = self.local / _HELD / name
        if name not in self.stored and not held.exists() and not file.is_symlink():
            with writing(f"to {self.local}"), suppress(FileNotFoundError):
                _link(file, held)

    def remove_partials(self) -> None:
        """Remove what uploads that failed, or were killed, have left in the store."""
        for name in filter(is_partial, self.remote.files()):
            (self.remote / name).unlink()

    def close(self) -> None:
        """For when everything has been uploaded."""
        shutil.rmtree(self.local / _HELD, ignore_errors=True)

    def pull(self, names: Iterable[str]) -> None:
        for name in list(names):
            (self.remote / name).download(self.local / name)
            self.stored[name] = self._stamp(name)

    def push(self) -> None:
        with self.changes() as changes:
            self.upload(changes)

    def changes(self) -> Changes:
        """The files that the store lacks, as they are now, whatever becomes of them before they are uploaded."""
        stamps = {}
        for name in _files_in(self.local) + _files_in(self.local / _HELD):
            with suppress(FileNotFoundError):  # the user may be removing old videos
                stamps[name] = self._stamp(name)
        changed = {name for name in stamps if self.stored.get(name) != stamps[name]}
        # An upload that is under way may remove arrays that a later checkpoint has again.
        checkpoints = {posixpath.dirname(name) for name in changed if posixpath.basename(name) == MANIFEST}
        changed |= {name for name in stamps if posixpath.dirname(name) in checkpoints}
        return Changes(self.local, {name: stamps[name] for name in changed})

    def upload(self, changes: Changes) -> None:
        if self._upload_failed:
            self.remove_partials()
        self._upload_failed = True
        for name in sorted(changes.stamps, key=_upload_order):
            if self.stored.get(name) != changes.stamps[name]:
                (self.remote / name).upload(changes.folder / name, self._confirm)
                if posixpath.basename(name) == MANIFEST:
                    self._remove_superseded(name, json.loads((changes.folder / name).read_bytes()))
                self.stored[name] = changes.stamps[name]
            (self.local / _HELD / name).unlink(missing_ok=True)
        self._upload_failed = False

    def _remove_superseded(self, manifest: str, content: dict[str, Any]) -> None:
        folder = posixpath.dirname(manifest)
        beside = [posixpath.basename(name) for name in self.stored if posixpath.dirname(name) == folder]
        for name in superseded(content, beside):
            (self.remote / posixpath.join(folder, name)).unlink()
            del self.stored[posixpath.join(folder, name)]

    def _stamp(self, name: str) -> tuple[int, int]:
        status = _source(self.local, name).stat()
        return status.st_mtime_ns, status.st_size
