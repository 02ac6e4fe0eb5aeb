"""An actor's folder on its node's disk: temporary files, and a heartbeat that shows it is making progress.

The heartbeat is a file's modification time, so it can be read whatever state the actor's process is in. The folder is
locked while the actor lives, so a killed actor's folder can be told from one that is in use.
"""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = "ray_rl_actor_"
FILE = "heartbeat"
_LOCK = "lock"
_BEAT_INTERVAL_S = 0.05

folder: Path | None = None  # None outside an actor
_lock: FileLock | None = None
_last_beat = 0.0


def make_folder() -> Path:
    """Make this process's folder, and remove those that killed actors have left on this node."""
    global folder, _lock
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it may be another user's
            if (other / FILE).exists() and not in_use(other):
                shutil.rmtree(other, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    _lock = FileLock(folder / _LOCK, thread_local=False)
    _lock.acquire(timeout=0)
    beat()
    return folder


def beat() -> None:
    """Show that this process has just finished a step of its work."""
    global _last_beat
    if folder is None:
        return
    now = time.monotonic()
    if now - _last_beat > _BEAT_INTERVAL_S:
        _last_beat = now
        with suppress(OSError):
            (folder / FILE).touch()


def in_use(other: Path, after_s: float = 0) -> bool:
    """Whether the process that owns a folder is still alive, after waiting up to `after_s` for it to end."""
    if not other.exists():
        return False
    try:
        with FileLock(other / _LOCK).acquire(timeout=after_s, poll_interval=0.01):
            return False
    except Timeout:
        return True
    except FileNotFoundError:  # a new actor has just removed the folder
        return False
