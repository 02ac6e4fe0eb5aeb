"""Sending a run to W&B or MLflow. Each logger is a process of its own, which reads the run's `metrics.jsonl`.

So a slow or failing one cannot hold up training, and a resumed run sends whatever was missed. This file is the driver's
end, `sender` is the process, and `clients` has each service's calls.
"""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from ray_rl.core.errors import ConfigError
from ray_rl.storage.runs import LOGGERS

logger = logging.getLogger(__name__)

FINISH_S = 60.0  # that a run's end waits for its loggers


def require_clients(names: Iterable[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise ConfigError(f"loggers has {name}, which is not installed: pip install {name}", "loggers")


class LoggerProcess:
    def __init__(self, name: str, keywords: Mapping[str, Any], run: Path, run_name: str, cwd: str | None) -> None:
        self._name, self._log, self._deadline = name, run.absolute() / LOGGERS / f"{name}.log", 0.0
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}.sender"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=cwd if cwd and os.path.isdir(cwd) else None,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, _import_paths()))},
                text=True,
                start_new_session=True,  # so that Ctrl-C lets it finish
            )
        self._send({"name": name, "keywords": keywords, "run": str(run.absolute()), "run_name": run_name})
        self._reader = threading.Thread(target=self._pass_on_problems, name=f"ray_rl {name}", daemon=True)
        self._reader.start()

    def finish(self, state: str) -> None:
        self._deadline = time.monotonic() + FINISH_S
        self._send(state)

    def wait(self) -> None:
        try:
            self._process.wait(max(self._deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            logger.warning("%s did not finish within %g s. Resuming the run sends the rest.", self._name, FINISH_S)
        finally:
            if self._process.poll() is None:
                with suppress(psutil.Error):
                    for child in psutil.Process(self._process.pid).children(recursive=True):
                        child.kill()
                self._process.kill()
            self._process.wait()
            self._reader.join(1)
            with suppress(OSError):
                assert self._process.stdin
                self._process.stdin.close()

    def _send(self, message: Any) -> None:
        with suppress(OSError):  # it has died, which the reader reports
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _pass_on_problems(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                logger.warning("%s: %s Training goes on. See %s.", self._name, json.loads(line), self._log)
        if self._process.wait() and not self._deadline:
            logger.warning("%s has ended, and training goes on without it. See %s.", self._name, self._log)


def _import_paths() -> list[str]:
    """ray_rl itself may have been shipped to this node rather than installed."""
    return [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), str(Path(__file__).parents[4])]
