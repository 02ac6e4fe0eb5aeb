"""A run whose folder is behind a URI. It is written to the driver's disk, and copied from there as it goes."""

import logging
import os
import posixpath
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ray_rl.core import Result, VideoResult
from ray_rl.core.errors import CheckpointError
from ray_rl.storage.checkpoint import BEST, LATEST, Checkpoint, ReplayChunk
from ray_rl.storage.mirror import Mirror
from ray_rl.storage.paths import RemotePath
from ray_rl.storage.run_folder import RUN_FILE, TENSORBOARD, RunFolder

logger = logging.getLogger(__name__)

_PUSH_INTERVAL_S = 10.0  # for metrics alone, which are sent whole
_BACK_OFF = 10  # times as long as a failed try took, so that a silent store costs training a tenth of its time


class RemoteRunFolder(RunFolder):
    """While the store cannot be reached, training goes on and its files wait on the disk."""

    def __init__(self, remote: RemotePath, settings: dict[str, Any], iteration: int, record_env: Iterable[Any]) -> None:
        present = remote.files()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ray_rl").expanduser()
        cache.mkdir(parents=True, exist_ok=True)
        path = Path(tempfile.mkdtemp(prefix=f"{remote.name}-", dir=cache))
        self._mirror, needed = Mirror(path, remote), ("metrics.", f"{BEST.as_posix()}/")
        whole = [name for name in present if not posixpath.basename(name).startswith(".")]
        try:
            self._mirror.pull(name for name in whole if name == RUN_FILE or name.startswith(needed))
            super().__init__(path, settings, iteration, record_env)
            self._mirror.push()  # a store that cannot be written to is found out now
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)
            raise
        self.location = remote
        self.remote_videos = {posixpath.basename(name) for name in present if name.endswith(".mp4")}
        self._stale = [name for name in present if name.startswith(f"{LATEST.as_posix()}/") or name.endswith(".part")]
        self._pushed_at, self._new_best = time.monotonic(), False
        self._retry_at: float | None = None  # set while the store fails

    def publish(self, videos: list[VideoResult]) -> None:
        for video in videos:
            if Path(video["path"]).is_relative_to(self.path):
                video["uri"] = str(self.location / Path(video["path"]).relative_to(self.path))
        if videos or self._new_best:
            self._push()

    def append(self, result: Result) -> None:
        super().append(result)
        if time.monotonic() - self._pushed_at > _PUSH_INTERVAL_S:
            self._push()

    def write_best(self) -> None:
        self._new_best |= self._unwritten_best is not None
        super().write_best()

    def write_latest(self, latest: Checkpoint, replay: Iterable[ReplayChunk] = ()) -> None:
        super().write_latest(latest, replay)
        self._mirror.track(self._stale)
        self._stale = []
        self._push()

    def flush(self) -> None:
        try:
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
        for path in self.path.iterdir():
            if path.is_file():
                path.unlink()
        for folder in (LATEST.parent, TENSORBOARD):
            shutil.rmtree(self.path / folder, ignore_errors=True)
        if not any(self.path.iterdir()):
            self.path.rmdir()

    def _push(self) -> None:
        began = time.monotonic()
        if began < (self._retry_at or 0):
            return
        try:
            self._mirror.push()
            self._retry_at, self._new_best = None, False
        except CheckpointError as error:
            if self._retry_at is None:
                logger.warning("%s\nTraining goes on, and the files wait in %s.", error, self.path)
            self._retry_at = time.monotonic() + max(_BACK_OFF * (time.monotonic() - began), _PUSH_INTERVAL_S)
        self._pushed_at = time.monotonic()
