"""A run whose folder is behind a URI. It is written to the driver's disk, and copied from there as it goes."""

import glob
import logging
import os
import posixpath
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from ray_rl.core import Result, VideoResult
from ray_rl.core.errors import CheckpointError
from ray_rl.storage.checkpoint import BEST, LATEST, Checkpoint, ReplayWriter
from ray_rl.storage.metrics import METRICS, results_in
from ray_rl.storage.mirror import Changes, Mirror
from ray_rl.storage.ownership import Lease
from ray_rl.storage.paths import AnyPath
from ray_rl.storage.replay_files import StoredChunk
from ray_rl.storage.run_folder import RunFolder
from ray_rl.storage.runs import LOGGERS, RUN_FILE, TENSORBOARD
from ray_rl.storage.schemas import RunFile

logger = logging.getLogger(__name__)

_PUSH_INTERVAL_S = 10.0  # for metrics alone, which are sent whole
_RETRY_S = 10.0


class RemoteRunFolder(RunFolder):
    """Training does not wait for the store. While that is slow or cannot be reached, the files wait on the disk."""

    def __init__(self, lease: Lease, run_file: RunFile, iteration: int, record_env: Iterable[Any]) -> None:
        self._lease = lease
        self._mirror = Mirror(lease.path, lease.remote, lease.confirm)
        whole = [name for name in self._mirror.stored if not posixpath.basename(name).startswith(".")]
        try:
            needed = RUN_FILE, "metrics.", f"{LOGGERS}/", f"{BEST.as_posix()}/"
            self._mirror.pull(name for name in whole if name.startswith(needed))
            super().__init__(lease.local, run_file, iteration, record_env)
            self._mirror.remove_partials()
            self._mirror.push()
        except BaseException:
            shutil.rmtree(lease.path, ignore_errors=True)
            raise
        self.location = lease.remote
        self.remote_videos = {posixpath.basename(name) for name in whole if name.endswith(".mp4")}
        self._pushed_at = time.monotonic()
        self._new_best = False
        self._retry_at: float | None = None  # set while the store fails
        self._thread = ThreadPoolExecutor(1, "ray_rl uploads")
        self._uploads: list[tuple[Future[None], Changes]] = []  # one under way, and one that waits

    def publish(self, videos: list[VideoResult]) -> None:
        for video in videos:
            path = Path(os.path.normpath(video["path"]))
            if path.is_relative_to(self.path):
                video["uri"] = f"{self.location / path.relative_to(self.path)}"
                for file in path.parent.glob(f"{glob.escape(path.stem)}.*"):  # with its trace
                    self._mirror.hold(file)
        if videos or self._new_best:
            self._push()

    def append(self, result: Result) -> None:
        super().append(result)
        if time.monotonic() - self._pushed_at > _PUSH_INTERVAL_S:
            self._push()

    def results(self) -> list[Result]:
        """Closing removes them from the disk, so they are then fetched."""
        if (self.path / METRICS).exists() or not (self._lease.remote / METRICS).is_file():
            return super().results()
        with tempfile.TemporaryDirectory(prefix="ray_rl_") as fetched:
            (self._lease.remote / METRICS).download(Path(fetched, METRICS))
            return list(results_in(Path(fetched)))

    def write_best(self) -> None:
        if self._unwritten_best:
            self._new_best = True
        super().write_best()

    def write_latest(self, latest: Checkpoint, replay: ReplayWriter | None = None) -> list[StoredChunk]:
        chunks = super().write_latest(latest, replay)
        self._push()
        return chunks

    def flush(self) -> None:
        self._withdraw()
        wait([upload for upload, _ in self._uploads])  # pyarrow gives up on a store that does not answer
        try:
            self._lease.confirm()
            self._mirror.push()
        except CheckpointError as error:
            raise CheckpointError(f"{error}\nThe run's newest files are in {self.path}.") from None

    def close(self) -> None:
        """Only the videos stay on the disk, since results name them."""
        super().close()
        ending = sys.exception()
        try:
            self.flush()
        except CheckpointError as error:
            if ending is None:
                raise
            logger.error("%s", error)  # and the run's own error stands
            return
        finally:
            self._thread.shutdown(wait=False)
        self._mirror.close()
        for path in self.path.iterdir():
            if path.is_file() and not path.name.startswith("."):
                path.unlink()
        for folder in (LATEST.parent, TENSORBOARD):
            shutil.rmtree(self.path / folder, ignore_errors=True)

    def _checkpoint_files(self) -> set[str]:
        """With those that are only in the store, from before a resume."""
        start = f"{LATEST.parent.as_posix()}/"
        stored = {name.removeprefix(start) for name in list(self._mirror.stored) if name.startswith(start)}
        return super()._checkpoint_files() | stored

    def _owns(self, run: AnyPath) -> bool:
        if owns := super()._owns(run):
            self._lease.confirm()
        return owns

    def _push(self) -> None:
        """Have the thread upload what has changed. At most one upload waits, so a newer one takes its place."""
        if time.monotonic() < (self._retry_at or 0):
            return
        self._withdraw()
        changes = self._mirror.changes()
        self._uploads.append((self._thread.submit(self._upload, changes), changes))
        self._pushed_at = time.monotonic()
        self._new_best = False

    def _withdraw(self) -> None:
        for upload, changes in list(self._uploads):
            if upload.cancel() or upload.done():
                self._uploads.remove((upload, changes))
                changes.discard()
                if not upload.cancelled():
                    upload.result()

    def _upload(self, changes: Changes) -> None:
        try:
            with changes:
                self._lease.confirm()
                self._mirror.upload(changes)
            self._retry_at = None
        except CheckpointError as error:
            if self._retry_at is None:
                logger.warning("%s\nTraining goes on, and the files wait in %s.", error, self.path)
            self._retry_at = time.monotonic() + _RETRY_S
