"""Sending a run to W&B or MLflow. Each logger is a process of its own, which reads the run's `metrics.jsonl`.

So a slow or failing one cannot hold up training. It asks the service which steps that has, so a resumed run sends what
was missed and nothing twice. This file is the driver's end, `sender` is the process, `job` is what the two share, and
`clients` has each service's calls.
"""

import json
import logging
import os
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
from ray_rl.core.processes import ChildProcess
from ray_rl.report.loggers.job import FINISH_S, TURN, Job
from ray_rl.storage.files import write_atomically
from ray_rl.storage.run_folder import RunFolder
from ray_rl.storage.runs import LOGGERS

logger = logging.getLogger(__name__)

_MOST_RESTARTS = 3
_EXIT_WITHIN_S = 10.0  # for a sender whose output has closed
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
        self._job = job
        self._cwd = cwd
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
        if not self._process.finish(self._deadline - time.monotonic()):
            logger.warning("%s did not finish within %g s. Resuming the run sends the rest.", self._job.name, FINISH_S)
        self._supervisor.join(1)

    def _start(self) -> None:
        self._process = ChildProcess(
            ["-m", f"{__name__}.sender"],
            pipe_input=True,
            pipe_output=True,
            log=self._job.log,
            cwd=self._cwd if self._cwd and os.path.isdir(self._cwd) else None,
            env={**_CLIENT_DEFAULTS, **os.environ, "PYTHONPATH": _import_path()},
        )
        self._send(asdict(self._job))

    def _send(self, message: Any) -> None:
        with suppress(OSError, ValueError):  # it has died, which the supervisor sees
            self._process.input.write(f"{json.dumps(message)}\n".encode())
            self._process.input.flush()

    def _supervise(self) -> None:
        name = self._job.name
        log = self._job.log
        for restarts in range(_MOST_RESTARTS + 1):
            for line in self._process.output:
                if problem := json.loads(line):
                    logger.warning("%s: %s Training goes on. See %s.", name, problem, log)
                else:
                    self._job = replace(self._job, resumed_at=None)
            self._process.finish(_EXIT_WITHIN_S)
            with self._changing:
                self._process.close()
                if self._deadline or self._process.exit_code == 0:
                    return
                if restarts < _MOST_RESTARTS:
                    self._start()
        logger.warning("%s keeps ending, and training goes on without it. A resume sends the rest. See %s.", name, log)


def _import_path() -> str:
    """ray_rl itself may have been shipped to this node rather than installed."""
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    paths.append(str(Path(__file__).parents[3]))
    return os.pathsep.join(map(os.path.abspath, paths))
