"""A run has one owner at a time: a file lock on a disk, or a lease in a store."""

import json
import os
import socket
import tempfile
import threading
import uuid
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.storage.files import writing
from ray_rl.storage.links import refuse_links_out
from ray_rl.storage.paths import RemotePath, cache_folder

LEASE_S = 120.0
_RENEW_S = 20.0
_LOCK = ".lock"
_LEASE = ".owner-"
_HELD = "-held"


class FolderLock:
    """The ownership of a folder on a disk, which it makes. The system ends it when its process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = FileLock(path / _LOCK, thread_local=False)
        try:
            self._made = list(takewhile(lambda folder: not folder.exists(), (path, *path.parents)))
            path.mkdir(parents=True, exist_ok=True)
            refuse_links_out(path)
            self.lock.acquire(timeout=0)
        except Timeout:
            raise ConfigError(f"{path} is in use by a run that is still going.", "run_dir") from None
        except OSError as error:
            raise ConfigError(f"cannot write to the run folder {path}: {error.strerror}.", "run_dir") from None

    def release(self) -> None:
        """A folder that was made for a run that wrote nothing is removed again."""
        with suppress(OSError):
            if self.lock.is_locked and {*os.listdir(self.path)} <= {_LOCK}:
                (self.path / _LOCK).unlink(missing_ok=True)
                for folder in self._made:
                    folder.rmdir()
        self.lock.release()


class Lease:
    """The ownership of a folder in a store, and of its working copy, `path`.

    Stores have no locks, but they list what has just been written. So a claimant writes a file of its own, and then
    gives way if it finds another's that is alive. Two that start together may both give way, but never both go on.
    With `take_over`, the caller knows that any other owner is gone.

    A renewal that arrives late would bring back a file that the next owner has removed. So the owner has a second
    file, which it writes only once, and it owns the folder for as long as that one is there.
    """

    def __init__(self, remote: RemotePath, *, take_over: bool = False) -> None:
        cache = cache_folder()
        with writing(f"the run's working copy in {cache}"):
            cache.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix=f"{remote.name}-", dir=cache))
        self.remote = remote
        self.local = FolderLock(self.path)
        self._file = remote / f"{_LEASE}{uuid.uuid4().hex}"
        self._held = self._file.with_name(self._file.name + _HELD)
        self._owner = json.dumps({"host": socket.gethostname(), "working_copy": str(self.path)}).encode()
        self._released = threading.Event()
        self._renewing = threading.Lock()
        try:
            self._file.write_bytes(self._owner)
            self._held.write_bytes(self._owner)
            leases = (remote / name for name in remote.files(deep=False) if name.startswith(_LEASE))
            others = [other for other in leases if other not in (self._file, self._held)]
            for other in others:
                if not (take_over or other.name.endswith(_HELD)):
                    self._give_way_to(other)
            for other in others:
                other.unlink()
        except BaseException:
            self.release()
            raise
        threading.Thread(target=self._renew, name="ray_rl lease", daemon=True).start()

    def confirm(self) -> None:
        """Raise if another run has taken over, as it may after this one has been out of touch for `LEASE_S`."""
        if not self._held.is_file():
            raise CheckpointError(f"cannot write {self.remote}: another run has taken it over, or it was removed.")

    def release(self) -> None:
        self._released.set()
        with self._renewing, suppress(CheckpointError):  # if the store fails, the lease runs out by itself
            self._held.unlink()
            self._file.unlink()
        self.local.release()
        with suppress(OSError):
            (self.path / _LOCK).unlink(missing_ok=True)
            self.path.rmdir()

    def _give_way_to(self, other: RemotePath) -> None:
        left_s = LEASE_S - (self._file.modified() - other.modified())  # both by the store's clock
        if left_s <= 0:
            return
        host = "another machine"
        working_copy = None
        with suppress(ValueError, KeyError, TypeError):
            owner = json.loads(other.read_bytes())
            host = owner["host"]
            working_copy = Path(owner["working_copy"])
        if host == socket.gethostname() and working_copy and _is_working_copy(working_copy):
            with suppress(Timeout, OSError), FileLock(working_copy / _LOCK, timeout=0):
                return  # its process has died
            raise ConfigError(f"{self.remote} is in use by a run that is still going.", "run_dir")
        problem = f"{self.remote} is in use by a run on {host}. If that run was killed, try again in {left_s:.0f} s."
        raise ConfigError(problem, "run_dir")

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_S):
            with self._renewing, suppress(CheckpointError):
                if not self._released.is_set():
                    self.confirm()
                    self._file.write_bytes(self._owner)


def _is_working_copy(folder: Path) -> bool:
    """The store names the folder, so it could be any on this machine."""
    return folder.parent.name == cache_folder().name and (folder / _LOCK).is_file()
