"""A logger's process. It follows `metrics.jsonl`, and sends what the service lacks.

Its input is a line that describes the job, and later one with the state in which the run ended. If the input closes
first, or another driver takes the folder, the run was killed. Each line of its output is a problem for the driver to
log, except for one `null`, which says that the step at which the driver began has been noted.
"""

import json
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from ray_rl.config.secrets import hide
from ray_rl.core import VideoResult
from ray_rl.core.errors import summary
from ray_rl.core.processes import kill_with_children
from ray_rl.report.loggers.clients import CLIENTS, Client
from ray_rl.report.loggers.job import FINISH_S, Job
from ray_rl.report.scalars import Row, Rows
from ray_rl.report.videos import RunVideos
from ray_rl.storage import metrics
from ray_rl.storage.files import read_document
from ray_rl.storage.runs import RUN_FILE
from ray_rl.storage.schemas import LoggerFile, RunFile
from ray_rl.video.trace_sheet import TRACE

T = TypeVar("T")

_POLL_S = 1.0
_LONGEST_PAUSE_S = 30.0
_RESULTS_AT_ONCE = 100
_FAILURES_BEFORE_A_PAUSE = 3


class Sender:
    """Numbers go in order, and are tried until they arrive. Settings and files are extras, which never hold them up."""

    def __init__(self, job: Job, ending: "Future[str]", say: Callable[[str | None], None]) -> None:
        self._job = job
        self._ending = ending
        self._say = say
        self._run = Path(job.run)
        self._videos = RunVideos(self._run, job.outside)
        self._said: set[str] = set()
        self._extras: deque[Callable[[], None]] = deque()
        self._extras_due = 0.0

    def run(self) -> None:
        """The sender of a driver that was killed may still be at work, so this waits for it."""
        with FileLock(self._job.lock):
            if self._job.is_superseded():
                return
            settings = self._settings()
            note = self._job.note()
            client = self._connect(note)
            self._extras.append(partial(client.describe, settings))
            self._follow(client, note)
            self._send_extras()
            self._persisting(lambda: client.finish(self._ending.result()))

    def _settings(self) -> dict[str, Any]:
        """In their stored form."""
        run_file = read_document(self._run / RUN_FILE, RunFile)
        settings: Any = run_file["settings"]
        for name, value in run_file["used"].items():
            section, _, key = name.rpartition(".")
            if section:
                settings[section][key] = value
            else:
                settings[key] = value
        return settings

    def _connect(self, note: LoggerFile) -> Client:
        """Whatever the service has beyond the earliest resume that it has not heard of was discarded by that resume."""
        resumes = [step for step in (note["resumed_at"], self._job.resumed_at) if step is not None]
        resumed_at = min(resumes, default=None)
        note["resumed_at"] = resumed_at
        self._write(note)
        self._say(None)
        self._job.keep_working_folder(note["id"])
        client = self._persisting(lambda: CLIENTS[self._job.name](self._job.keywords, self._job.run_name, note))
        self._job.keep_working_folder(client.id)
        note["id"] = client.id
        note["step"] = client.step
        self._write(note)
        if resumed_at is not None and client.step > resumed_at:
            steps = f"{resumed_at + 1} to {client.step}"
            self._persisting(lambda: client.mark(f"discarded_steps/{resumed_at + 1}", steps))
        note["resumed_at"] = None
        self._write(note)
        return client

    def _follow(self, client: Client, note: LoggerFile) -> None:
        rows = Rows()
        offset = 0
        while True:
            over = self._ending.done()
            results, offset = metrics.results_after(self._run, offset, _RESULTS_AT_ONCE)
            if self._job.is_superseded():  # checked after reading, since a new driver says so before it writes
                return
            if results:
                self._send(client, [row for result in results for row in rows.of(result)])
                note["step"] = client.step
                self._write(note)
            elif over:
                return
            if time.monotonic() >= self._extras_due:
                self._send_extras()
            if not results:
                wait([self._ending], _POLL_S)

    def _send(self, client: Client, rows: list[Row]) -> None:
        for row in rows:
            row.videos = self._found(row.videos)
            for path in dict.fromkeys(video["path"] for video in row.videos):
                self._extras.append(partial(self._send_files, client, path))
        self._persisting(lambda: client.log(rows))

    def _found(self, videos: list[VideoResult]) -> list[VideoResult]:
        """Those that are the run's own and still exist, each with the path that it has here."""
        found = []
        for video in videos:
            if path := self._videos.find(video["path"]):
                found.append(video | {"path": str(path)})
        return found

    def _send_files(self, client: Client, path: str) -> None:
        video = self._videos.find(path)
        if video is None:
            return
        trace = self._videos.beside(video, TRACE)
        client.upload(video)
        if trace:
            client.upload(trace)

    def _send_extras(self) -> None:
        """One that fails goes to the back, since the service may never take it."""
        failures = 0
        for _ in range(len(self._extras)):
            extra = self._extras.popleft()
            try:
                extra()
            except Exception as error:
                self._report(error)
                self._extras.append(extra)
                self._extras_due = time.monotonic() + _LONGEST_PAUSE_S
                failures += 1
                if failures == _FAILURES_BEFORE_A_PAUSE:
                    return

    def _write(self, note: LoggerFile) -> None:
        try:
            self._job.write_note(note)
        except OSError as error:
            self._report(error)

    def _persisting(self, action: Callable[[], T]) -> T:
        """Try until it works, or has failed once more after the run's end."""
        pause = _POLL_S
        while True:
            last = self._ending.done()
            try:
                return action()
            except Exception as error:
                self._report(error)
                if last:
                    raise SystemExit(0) from None
            pause = min(2 * pause, _LONGEST_PAUSE_S)
            wait([self._ending], pause)

    def _report(self, error: Exception) -> None:
        if type(error).__name__ not in self._said:
            self._said.add(type(error).__name__)
            traceback.print_exception(error)
            self._say(hide(summary(error))[:500].rstrip(". \n") + ".")


@contextmanager
def _output_without_secrets() -> Iterator[None]:
    """Whatever the clients print goes to the log, which is the standard error, by way of `hide`."""
    log = os.dup(sys.stderr.fileno())
    reading, writing = os.pipe()

    def copy() -> None:
        with open(reading, errors="replace") as lines:
            for line in lines:
                with suppress(OSError):
                    os.write(log, hide(line).encode())

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    for stream in (sys.stdout, sys.stderr):
        os.dup2(writing, stream.fileno())
    os.close(writing)
    try:
        yield
    except Exception:
        traceback.print_exc()
        raise SystemExit(1) from None
    finally:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        copier.join(0.5)  # a client's own process may keep the pipe open


def main() -> None:
    driver = os.dup(sys.stdout.fileno())
    orders = os.fdopen(os.dup(sys.stdin.fileno()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())  # so that a client cannot ask for a login
    job = Job(**json.loads(orders.readline()))
    ending: Future[str] = Future()

    def end(state: str) -> None:
        with suppress(InvalidStateError):
            ending.set_result(state)

    def await_the_order() -> None:
        end(json.loads(orders.readline() or '"killed"'))

    def keep_the_deadline() -> None:
        while not wait([ending], _POLL_S).done:
            if job.is_superseded():
                end("killed")
        time.sleep(FINISH_S + 5)  # a driver that was killed cannot end this process
        kill_with_children(os.getpid())

    def say(problem: str | None) -> None:
        with suppress(OSError):
            os.write(driver, f"{json.dumps(problem)}\n".encode())

    for task in (await_the_order, keep_the_deadline):
        threading.Thread(target=task, daemon=True).start()
    with _output_without_secrets():
        Sender(job, ending, say).run()


if __name__ == "__main__":
    main()
