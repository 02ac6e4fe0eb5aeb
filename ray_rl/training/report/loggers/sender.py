"""A logger's process. It follows `metrics.jsonl`, and notes in the run's folder how far it has sent.

Its input is a line that describes the job, and later one with the state in which the run ended. If the input closes
first, the run was killed. Each line of its output is a problem for the driver to log.
"""

import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ray_rl.core.errors import CheckpointError, summary
from ray_rl.storage import metrics
from ray_rl.storage.files import read_document, write_document
from ray_rl.storage.runs import LOGGERS, RUN_FILE
from ray_rl.storage.schemas import LoggerFile, RunFile
from ray_rl.training.report.loggers import FINISH_S
from ray_rl.training.report.loggers.clients import CLIENTS, Client
from ray_rl.training.report.scalars import Row, Rows
from ray_rl.training.report.shown_run import find_video

T = TypeVar("T")

_POLL_S, _LONGEST_PAUSE_S = 1.0, 60.0
_RESULTS_AT_ONCE = 100


class Sender:
    def __init__(self, job: Mapping[str, Any], ending: "Future[str]", say: Callable[[str], None]) -> None:
        self._job, self._run, self._ending, self._say = job, Path(job["run"]), ending, say
        self._file, self._said = self._run / LOGGERS / f"{job['name']}.json", set[str]()

    def run(self) -> None:
        kind, run_file = CLIENTS[self._job["name"]], read_document(self._run / RUN_FILE, RunFile)
        place = {key: self._job["keywords"].get(key) for key in kind.place}
        sent: dict[str, Any] = {"id": None, "iteration": 0}
        with suppress(CheckpointError):
            sent = stored if (stored := read_document(self._file, LoggerFile))["place"] == place else sent
        with suppress(OSError):  # a relative store, as the default is, stays the one that the run began in
            os.chdir(sent.get("cwd", "."))
        settings = run_file["settings"]
        for name, value in run_file["used"].items():
            section, _, key = name.rpartition(".")
            (settings[section] if section else settings)[key] = value
        client = self._persisting(lambda: kind(self._job["keywords"], self._job["run_name"], sent["id"]))
        sent["iteration"] *= client.id == sent["id"]  # the service may no longer have the earlier run
        self._note(client, place, sent["iteration"])
        self._trying(lambda: client.describe(settings))
        rows, offset = Rows(), 0
        while True:
            over = self._ending.done()
            results, offset = metrics.results_after(self._run, offset, _RESULTS_AT_ONCE)
            new = [row for each in results for row in rows.of(each) if each["training_iteration"] > sent["iteration"]]
            if new:
                self._send(client, new)
                self._note(client, place, results[-1]["training_iteration"])
            if not results:
                if over:
                    break
                wait([self._ending], _POLL_S)
        client.finish(self._ending.result())

    def _send(self, client: Client, rows: list[Row]) -> None:
        """Numbers are tried until they arrive. A video is tried once, since the store may never take it."""
        for row in rows:
            found = ((video, find_video(Path(video["path"]), self._run)) for video in row.videos)
            row.videos = [video | {"path": str(path)} for video, path in found if path]
            self._trying(partial(client.add_videos, row))
        self._persisting(lambda: client.log(rows))

    def _note(self, client: Client, place: dict[str, Any], iteration: int) -> None:
        sent = {"id": client.id, "iteration": iteration, "place": place, "cwd": os.getcwd()}
        self._trying(partial(write_document, self._file, sent))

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
            wait([self._ending], pause := min(2 * pause, _LONGEST_PAUSE_S))

    def _trying(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        if type(error).__name__ not in self._said:
            self._said.add(type(error).__name__)
            traceback.print_exception(error)
            with suppress(OSError):
                self._say(summary(error)[:500].rstrip(". \n") + ".")


def main() -> None:
    driver = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever the clients print goes to the log
    orders = os.fdopen(os.dup(sys.stdin.fileno()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())  # and they cannot ask for a login
    job, ending = json.loads(orders.readline()), Future[str]()

    def await_the_end() -> None:
        ending.set_result(json.loads(orders.readline() or '"killed"'))
        time.sleep(FINISH_S + 5)  # a driver that was killed cannot end this process
        os._exit(1)

    threading.Thread(target=await_the_end, daemon=True).start()
    Sender(job, ending, lambda problem: print(json.dumps(problem), file=driver, flush=True)).run()


if __name__ == "__main__":
    main()
