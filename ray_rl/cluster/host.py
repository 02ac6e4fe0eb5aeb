"""What runs inside an actor: a shell around one plain worker."""

import os
import pickle
import signal
import sys
import traceback
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_rl.errors import RayRLError, WorkerError

INTERRUPT = getattr(signal, "SIGUSR2", None)  # Windows has none


_LARGE_BYTES = 1 << 19

Packed = tuple[bytes, list[np.ndarray]]


def pack(value: Any) -> Packed:
    """One pickle, and beside it the large arrays. Ray moves those without a copy, but is slow over many small ones."""
    large: list[np.ndarray] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        small = buffer.raw().nbytes < _LARGE_BYTES
        if not small:
            large.append(np.frombuffer(buffer.raw(), np.uint8))
        return small

    return pickle.dumps(value, 5, buffer_callback=stays_inside), large


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed[0], buffers=packed[1])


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
        self._busy = self._ending = False
        if INTERRUPT:
            signal.signal(INTERRUPT, self._interrupt)

    def locate(self) -> Packed:
        import ray

        return pack((ray.get_runtime_context().get_node_id(), os.getpid()))

    def start(self, import_paths: list[str], factory: bytes) -> Packed:
        """The factory comes pickled, because it can be unpickled only once the driver's import paths are in place."""
        sys.path.extend(path for path in import_paths if path not in sys.path)
        return pack(self._guarded(lambda: setattr(self, "_worker", pickle.loads(factory)())))

    def call(self, method: str, arguments: Packed) -> Packed:
        return pack(self._guarded(lambda: getattr(self._worker, method)(*unpack(arguments))))

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def _guarded(self, work: Any) -> Any:
        try:
            self._busy = True
            if self._ending:  # the calls that were queued behind an interrupted one must not hold up `close`
                raise _Interrupted
            return work()
        except RayRLError as error:
            return Failure(error)
        except (Exception, _Interrupted):
            return Failure(WorkerError(f"{self._name} failed.\n{traceback.format_exc()}"))
        finally:
            self._busy = False

    def _interrupt(self, *_: Any) -> None:
        self._ending = True
        if self._busy:
            self._busy = False
            raise _Interrupted


def interrupt(pid: int) -> None:
    """End the call that the host with this process id is in. It must be on this node."""
    if INTERRUPT:
        os.kill(pid, INTERRUPT)
