"""What runs inside an actor: a shell around one plain worker."""

import gc
import os
import pickle
import signal
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ray_rl.cluster.shipping import UserCode
from ray_rl.core import heartbeat
from ray_rl.core.errors import RayRLError, WorkerError, user_traceback

INTERRUPT = getattr(signal, "SIGUSR2", None)  # Windows has none


_EXIT_WITHIN_S = 2.0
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
    interrupted: bool = False  # then the error says where the worker was


class ActorLocation(NamedTuple):
    node: str
    pid: int
    folder: Path


class WorkerHost:
    def __init__(self, name: str) -> None:
        self._name, self._folder = name, heartbeat.claim()
        self._worker: Any = None
        self._busy = self._ending = False
        if INTERRUPT:
            signal.signal(INTERRUPT, self._interrupt)

    def locate(self) -> Packed:
        import ray

        return pack(ActorLocation(ray.get_runtime_context().get_node_id(), os.getpid(), self._folder))

    def start(self, code: UserCode, factory: bytes) -> Packed:
        """The factory comes pickled, because it can be unpickled only once the user's code is in place."""

        def make() -> None:
            code.install(self._folder / "code")
            self._worker = pickle.loads(factory)()
            gc.freeze()  # so that no collection looks through the imported libraries again

        return pack(self._guarded(make))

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
            heartbeat.beat()
            return work()
        except RayRLError as error:
            return Failure(error)
        except _Interrupted as stop:
            return Failure(WorkerError(user_traceback(stop).rpartition("\n")[0]), interrupted=True)
        except Exception:
            return Failure(WorkerError(f"{self._name} failed.\n{traceback.format_exc()}"))
        finally:
            self._busy = False
            heartbeat.beat()

    def _interrupt(self, *_: Any) -> None:
        self._ending = True
        if self._busy:
            self._busy = False
            raise _Interrupted


# These run on the actor's node, outside the actor.


def silence_s(actor: ActorLocation) -> float:
    return heartbeat.silence_s(actor.folder)


def interrupt(actor: ActorLocation) -> None:
    """End the call that it is in, and refuse the later ones."""
    if INTERRUPT and heartbeat.in_use(actor.folder):
        os.kill(actor.pid, INTERRUPT)


def clean_up(actor: ActorLocation) -> None:
    """Remove its files. Ray only asks an actor to exit, so one that is frozen is killed here."""
    if heartbeat.in_use(actor.folder, _EXIT_WITHIN_S):
        with suppress(ProcessLookupError):
            os.kill(actor.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    heartbeat.remove(actor.folder)
