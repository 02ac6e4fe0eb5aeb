"""A run's `status.json`: whether it is running, and if not, how it ended.

A run that is killed cannot say so. So a running one renews the file, and says by when it will have done so again.
"""

import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NotRequired, TypedDict, cast

import psutil

from ray_rl.config.secrets import hide
from ray_rl.core.errors import CheckpointError
from ray_rl.storage import schemas
from ray_rl.storage.files import read_document, write_document
from ray_rl.storage.metrics import METRICS
from ray_rl.storage.runs import RUN_FILE

STATUS = "status.json"
State = Literal["starting", "running", "finished", "stopped", "failed", "killed"]
_START_S = 120.0  # from opening the folder until the run first says that it is running


class Status(TypedDict):
    state: State
    reason: str  # why it ended, or its error
    written: float  # seconds since the epoch
    expires: NotRequired[float]  # after this time, "running" can no longer be believed


def write(run: Path, status: Status) -> None:
    process = {"host": socket.gethostname(), "pid": psutil.Process().pid}
    write_document(run / STATUS, {**status, "reason": hide(status["reason"]), **process}, durable=False)


def write_starting(run: Path) -> None:
    now = time.time()
    write(run, Status(state="starting", reason="", written=now, expires=now + _START_S))


def read(run: Path, *, done: bool) -> Status:
    """Without a whole file, the last result's `done` must tell."""
    try:
        stored = read_document(run / STATUS, schemas.StatusFile)
    except CheckpointError:
        written = max(path.stat().st_mtime for path in (run / METRICS, run / RUN_FILE) if path.exists())
        reason = "" if done else "it has no record of how it ended"
        return {"state": "finished" if done else "stopped", "reason": reason, "written": written}
    status = cast(Status, {key: value for key, value in stored.items() if key in Status.__annotations__})
    status["reason"] = hide(status["reason"])
    gone = stored["host"] == socket.gethostname() and not _is_alive(stored["pid"])
    if status["state"] in ("starting", "running") and (gone or time.time() > status.get("expires", 0)):
        return status | {"state": "killed"}
    return status


def _is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
