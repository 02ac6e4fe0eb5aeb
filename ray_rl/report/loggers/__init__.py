"""Sending a run to W&B or MLflow. Each logger is a process of its own, which reads the run's `metrics.jsonl`.

So a slow or failing one cannot hold up training. It asks the service which steps that has, so a resumed run sends what
was missed and nothing twice. This file is the driver's end, `sender` is the process, `job` is what the two share, and
`clients` has each service's calls.
"""

import json
import logging
import os
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ray_rl.core.errors import ConfigError
from ray_rl.report.loggers.job import FINISH_S, TURN, Job, kill_with_children
from ray_rl.storage.files import write_atomically
from ray_rl.storage.run_folder import RunFolder
from ray_rl.storage.runs import LOGGERS

logger = logging.getLogger(__name__)

_MOST_RESTARTS = 3
_CLIENT_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}  # the sender tries again itself, and knows of the run's end


def require_clients(names: Iterable[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise ConfigError(f"loggers has {name}, which is not installed: pip install {name}", "loggers")


def take_turn(run: Path, *, has_loggers: bool) -> str:
    """Tell the senders of any earlier driver that the results from here on are not theirs. Returns this one's mark."""
    turn = uuid.uuid4().hex
    if has_loggers or (run / LOGGERS).is_dir():
        (run / LOGGERS).mkdir(exist_ok=True)
        write_atomically(run / LOGGERS / TURN, turn.encode(), durable=False)
    return turn


def lock_of(name: str, folder: RunFolder) -> Path:
    """The file that a run's sender locks. A run behind a URI has another working copy after each resume."""
    if folder.location is folder.path:
        return folder.path.absolute() / LOGGERS / f".{name}.lock"
    return folder.path.parent / f".{name}-{sha256(str(folder.location).encode()).hexdigest()[:24]}.lock"


class LoggerProcess:
    """A sender, which is started again if it dies. It gets its job through a pipe, since that may hold a secret."""

    def __init__(self, job: Job, cwd: str | None) -> None:
        self._job, self._cwd = job, cwd
        self._deadline: float | None = None  # set at the run's end
        self._changing = threading.RLock()
        job.begin_note()
        self._start()
        self._supervisor = threading.Thread(target=self._supervise, name=f"ray_rl {job.name}", daemon=True)
        self._supervisor.start()

    def finish(self, state: str) -> None:
        with self._changing:
            self._deadline = time.monotonic() + FINISH_S
            self._send(state)

    def wait(self) -> None:
        assert self._deadline
        try:
            self._process.wait(max(self._deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            logger.warning("%s did not finish within %g s. Resuming the run sends the rest.", self._job.name, FINISH_S)
        finally:
            if self._process.poll() is None:
                kill_with_children(self._process.pid)
            self._process.wait()
            self._supervisor.join(1)

    def _start(self) -> None:
        with self._job.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}.sender"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._cwd if self._cwd and os.path.isdir(self._cwd) else None,
                env={**_CLIENT_DEFAULTS, **os.environ, "PYTHONPATH": _import_path()},
                text=True,
                start_new_session=True,  # so that Ctrl-C and a hang-up let it finish
            )
        self._send(asdict(self._job))

    def _send(self, message: Any) -> None:
        with suppress(OSError, ValueError):  # it has died, which the supervisor sees
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _supervise(self) -> None:
        name, log = self._job.name, self._job.log
        for restarts in range(_MOST_RESTARTS + 1):
            assert self._process.stdin and self._process.stdout
            with self._process.stdout as lines:
                for line in lines:
                    if problem := json.loads(line):
                        logger.warning("%s: %s Training goes on. See %s.", name, problem, log)
                    else:
                        self._job = replace(self._job, resumed_at=None)
            failed = self._process.wait()
            with self._changing:
                with suppress(OSError):
                    self._process.stdin.close()
                if self._deadline or not failed:
                    return
                if restarts < _MOST_RESTARTS:
                    self._start()
        logger.warning("%s keeps ending, and training goes on without it. A resume sends the rest. See %s.", name, log)


def _import_path() -> str:
    """ray_rl itself may have been shipped to this node rather than installed."""
    paths = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), str(Path(__file__).parents[3])]
    return os.pathsep.join(map(os.path.abspath, paths))
