"""What runs inside an actor: a shell around one plain worker."""

import os
import pickle
import signal
import sys
import traceback
from dataclasses import dataclass
from typing import Any

from ray_rl.errors import RayRLError, WorkerError

INTERRUPT = getattr(signal, "SIGUSR2", None)  # Windows has none


class _Interrupted(BaseException):
    """Not an Exception, so that an env's own handlers let it through."""


@dataclass(frozen=True)
class Failure:
    """An error carried as a value, so that the driver raises it as it was rather than wrapped in Ray's."""

    error: RayRLError


class Host:
    def __init__(self, name: str) -> None:
        self._name = name
        self._worker: Any = None
        self._busy = False
        if INTERRUPT:
            signal.signal(INTERRUPT, self._interrupt)

    def locate(self) -> tuple[str, int]:
        import ray

        return ray.get_runtime_context().get_node_id(), os.getpid()

    def start(self, import_paths: list[str], factory: bytes) -> Any:
        """The factory comes pickled, because it can be unpickled only once the driver's import paths are in place."""
        sys.path.extend(path for path in import_paths if path not in sys.path)
        return self._guarded(lambda: setattr(self, "_worker", pickle.loads(factory)()))

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        return self._guarded(lambda: getattr(self._worker, method)(*arguments))

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def _guarded(self, work: Any) -> Any:
        try:
            self._busy = True
            return work()
        except RayRLError as error:
            return Failure(error)
        except (Exception, _Interrupted):
            return Failure(WorkerError(f"{self._name} failed.\n{traceback.format_exc()}"))
        finally:
            self._busy = False

    def _interrupt(self, *_: Any) -> None:
        if self._busy:
            self._busy = False
            raise _Interrupted


def interrupt(pid: int) -> None:
    """End the call that the host with this process id is in. It must be on this node."""
    if INTERRUPT:
        os.kill(pid, INTERRUPT)
