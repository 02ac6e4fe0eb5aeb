"""Keeping a run's status, page, events and loggers up to date as it trains."""

import atexit
import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

from ray_rl.config.secrets import hide, values_in
from ray_rl.config.settings import Settings
from ray_rl.core import Result
from ray_rl.core.errors import RayRLError, VideoError, summary
from ray_rl.core.scores import videos_in
from ray_rl.report.history import History
from ray_rl.report.loggers import LoggerProcess, lock_of, take_turn
from ray_rl.report.loggers.job import Job
from ray_rl.report.page import PAGE, disk_locator, write_page
from ray_rl.report.shown_run import GivenCheckpoint, StoredRun, history_of, stamp, write_summary
from ray_rl.report.tensorboard import TensorBoardWriter
from ray_rl.report.videos import RunVideos, folders_outside
from ray_rl.storage import status
from ray_rl.storage.files import read_document
from ray_rl.storage.metrics import METRICS
from ray_rl.storage.run_folder import RunFolder
from ray_rl.storage.runs import RUN_FILE
from ray_rl.storage.schemas import RunFile

logger = logging.getLogger(__name__)

_INTERVAL_S = 1.0  # the least time between writes that have new results
_HEARTBEAT_S = 5.0  # and between those that have none
_MAX_SHARE = 0.01  # of the run's time, for those writes
_MISSED_BEATS = 3  # after which a run is taken for killed
_REMOTE_DELAY_S = 600.0  # a store gets the files only between iterations
_LONGEST_REASON = 10_000


class LiveReport:
    """A run can do without any of these, so nothing that goes wrong here ends it.

    A thread does most of the writing, so that the page shows a run as alive however long an iteration takes.
    """

    def __init__(self, folder: RunFolder, env_steps: int, settings: Settings, cwd: str | None) -> None:
        """The loggers' relative paths are from `cwd`."""
        self._secrets = values_in(settings.as_dict())  # which an env's error may quote
        self._folder = folder.path
        self._name = folder.location.resolve().name
        self._whole = folder.location is folder.path
        self._videos = RunVideos(folder.path, whole=self._whole)
        self._locate = disk_locator(self._videos, folder.path)
        self._checkpoint = GivenCheckpoint(folder.path)
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._said: set[str] = set()  # what the user has been told cannot be kept up to date
        self._pid = os.getpid()  # an env may fork
        self._state: status.State = "running"
        self._reason = ""
        self._results = stamp(folder.path / METRICS)
        self._shown: dict[str, Any] | None = None  # None after a new result
        self._written_at = 0.0
        self._interval_s = _INTERVAL_S
        self._first = True
        self._loggers: list[LoggerProcess] = []
        self._history: History | None = None
        self._tensorboard: TensorBoardWriter | None = None
        with self._only_warning(PAGE):
            self._run_file = read_document(folder.path / RUN_FILE, RunFile)
            self._videos.outside = folders_outside(folder.path, self._run_file["settings"])  # this driver wrote them
            self._history = history_of(folder.path, self._run_file)
        with self._only_warning("TensorBoard's events"):
            self._tensorboard = TensorBoardWriter(folder.path, env_steps, self._videos.outside)
        self.write()
        with self._only_warning("the loggers"):
            self._start_loggers(settings.loggers, folder, env_steps, cwd)
        reference = weakref.ref(self)
        atexit.register(_end_if_open, reference)
        threading.Thread(target=_keep_writing, args=(reference, self._closed), name="ray_rl page", daemon=True).start()

    def _start_loggers(
        self, loggers: Mapping[str, Mapping[str, Any]], folder: RunFolder, env_steps: int, cwd: str | None
    ) -> None:
        turn = take_turn(folder.path, has_loggers=bool(loggers))
        for name, keywords in loggers.items():
            job = Job(
                name=name,
                keywords=dict(keywords),
                run=str(folder.path.absolute()),
                run_name=self._name,
                outside=self._videos.outside,
                resumed_at=env_steps,
                turn=turn,
                lock=str(lock_of(name, folder)),
            )
            with self._only_warning(name):
                self._loggers.append(LoggerProcess(job, cwd))

    def add(self, result: Result, stop_reason: str | None) -> None:
        with self._only_warning("the videos"):
            self._require_own_videos(result)
        if self._tensorboard:
            with self._only_warning("TensorBoard's events"):
                self._tensorboard.add(result)
        with self._lock:
            if self._history:
                with self._only_warning(PAGE):
                    self._history.add(deepcopy(result))  # the caller may go on to change it
            self._shown = None
            self._results = stamp(self._folder / METRICS)
            self.set_state("finished" if stop_reason else "running", stop_reason or "", write=self._first)
            self._first = False

    def _require_own_videos(self, result: Result) -> None:
        for video in videos_in(result):
            if os.path.isfile(video["path"]) and not self._videos.find(video["path"]):
                folder = Path(video["path"]).resolve().parent
                raise VideoError(f"{folder} is outside the run. To show and send its videos, name it in record_env.")

    def set_state(self, state: status.State, reason: str, *, write: bool = False) -> None:
        with self._lock:
            reason = hide(reason, self._secrets)[-_LONGEST_REASON:]
            changed = state != self._state or reason != self._reason
            self._state = state
            self._reason = reason
            if write or changed:
                self.write()

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Around the run's own work, whose failure is the run's even if it had finished."""
        try:
            yield
        except BaseException as error:
            self._overruled_by(error)
            raise

    def ended_by(self, error: BaseException) -> None:
        if self._state != "running":
            return
        if isinstance(error, Exception):
            self.set_state("failed", summary(error))
        else:
            self.set_state("stopped", "it was interrupted")

    def _overruled_by(self, error: BaseException) -> None:
        """The error ends the run, whatever its state was."""
        self._state = "running"
        self._reason = ""
        self.ended_by(error)

    def best_video(self) -> Path | None:
        """The video that the page shows as the best."""
        path = self._history and self._history.best_video()
        video = self._videos.find(path) if path else None
        return video if video and video.exists() else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._lock:
            if error:
                self._overruled_by(error)
            if self._state == "running":
                self._state = "stopped"
                self._reason = "it was ended before meeting a stop condition of its own"
            self.write()
            self._closed.set()
        with ExitStack() as waits:
            for each in self._loggers:
                each.finish(self._state)
                waits.callback(each.wait)
            if self._tensorboard:
                with self._only_warning("TensorBoard's events"):
                    self._tensorboard.close()

    def __del__(self) -> None:
        """Nothing here waits, since this may run on any thread."""
        if os.getpid() != self._pid or self._closed.is_set():
            return
        if self._state == "running":
            self.set_state("stopped", "its trainer was dropped")
        for each in self._loggers:
            each.finish(self._state)

    def end_unclosed(self) -> None:
        """For a trainer whose script ends without `close`."""
        if not self._closed.is_set():
            error = getattr(sys, "last_value", None)  # that ended the script
            is_interactive = hasattr(sys, "ps1")
            if error and not is_interactive:
                self.ended_by(error)
            self.__exit__(None, None, None)

    def write(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            began = time.thread_time()
            now = time.time()
            patience = (_MISSED_BEATS + 1) * max(self._interval_s, _HEARTBEAT_S)
            if not self._whole:
                patience += _REMOTE_DELAY_S
            current = status.Status(state=self._state, reason=self._reason, written=now, expires=now + patience)
            if self._history and not self._shown:
                with self._only_warning(PAGE):
                    history = self._history.to_json()
                    self._shown = StoredRun(self._folder, self._run_file, history).shown(self._locate)
                    write_summary(self._folder, history, self._results)
            with self._only_warning(status.STATUS):
                status.write(self._folder, current)
            if self._shown:
                with self._only_warning(PAGE):
                    standing = {"name": self._name, "status": current, "checkpoint": self._checkpoint.shown()}
                    write_page(self._folder / PAGE, self._name, [self._shown | standing])
            self._written_at = time.monotonic()
            affordable_s = (time.thread_time() - began) / _MAX_SHARE
            self._interval_s = min(max(_INTERVAL_S, affordable_s), 2 * _HEARTBEAT_S)

    def write_if_due(self) -> None:
        interval = self._interval_s
        if self._shown:  # there is no new result, so a write only shows that the run is alive
            if self._state != "running":
                return
            interval = max(interval, _HEARTBEAT_S)
        if time.monotonic() - self._written_at >= interval:
            self.write()

    @contextmanager
    def _only_warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if what not in self._said:
                self._said.add(what)
                cause = error if isinstance(error, RayRLError) else summary(error)
                logger.warning("Cannot keep %s up to date: %s", what, hide(str(cause)))


def _end_if_open(reference: "weakref.ref[LiveReport]") -> None:
    if report := reference():
        report.end_unclosed()


def _keep_writing(reference: "weakref.ref[LiveReport]", closed: threading.Event) -> None:
    """It ends with the report, closed or not, since the folder may then get another owner."""
    while not closed.wait(_INTERVAL_S / 2) and (report := reference()):
        report.write_if_due()
        del report
