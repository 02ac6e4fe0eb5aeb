"""The code inside an actor: `WorkerHost` creates one worker, passes calls to it and reports its errors."""

import gc
import os
import pickle
import shutil
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray

from ray_rl.cluster.shipping import UserCode
from ray_rl.core import heartbeat
from ray_rl.core.errors import RayRLError, WorkerError, summary, user_traceback

_INTERRUPT = getattr(signal, "SIGUSR2", None)  # Windows does not have this signal.
_EXIT_WITHIN_S = 2.0
_LARGE_BYTES = 1 << 19
_INLINE_BYTES = 100_000  # Ray sends less than this with a call or its reply, and not through its object store
_FETCH_WITHIN_S = 20

Packed = tuple[bytes, list[np.ndarray]]


def pack(value: Any, dumps: Callable[..., bytes] = pickle.dumps) -> Packed:
    """Pickle `value`, keeping large arrays separate. Ray moves those without a copy, but is slow with small ones."""
    large: list[np.ndarray] = []

    def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        small = buffer.raw().nbytes < _LARGE_BYTES
        if not small:
            large.append(np.frombuffer(buffer.raw(), np.uint8))
        return small

    return dumps(value, 5, buffer_callback=keep_in_pickle), large


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed[0], buffers=packed[1])


def is_small(packed: Packed) -> bool:
    return not packed[1] and len(packed[0]) < _INLINE_BYTES


def _fetched(ref: Any) -> Any:
    """A value that another actor has left on its node, or None if that node has gone. Waiting for it is no hang."""
    for _ in range(_FETCH_WITHIN_S):
        heartbeat.beat()
        if ray.wait([ref], timeout=1)[0]:
            break
    try:
        return unpack(ray.get(ref, timeout=1))
    except ray.exceptions.RayError:
        return None


class Elsewhere:
    """In a message, this class stands for a value that travels apart from it."""


class _Interrupted(BaseException):
    """Ends a call. It is not an Exception, so that an env's `except Exception` does not catch it."""


@dataclass(frozen=True)
class Failure:
    """An error returned as a value, so that the driver can raise it without Ray's wrapper around it."""

    error: RayRLError
    interrupted: bool = False  # If so, the error holds the traceback of the interrupted call.


class ActorLocation(NamedTuple):
    """Where an actor runs. The methods must be called on that node, and work even if the actor has hung."""

    node: str
    pid: int
    folder: Path

    def seconds_since_heartbeat(self) -> float:
        return time.time() - (self.folder / heartbeat.FILE).stat().st_mtime

    def interrupt(self) -> None:
        """End the actor's current call, and make it refuse later ones."""
        if _INTERRUPT and heartbeat.in_use(self.folder):
            os.kill(self.pid, _INTERRUPT)

    def clean_up(self) -> None:
        """Remove the actor's files. Ray only asks an actor to exit, so kill it first if it is still alive."""
        if heartbeat.in_use(self.folder, _EXIT_WITHIN_S):
            with suppress(ProcessLookupError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        shutil.rmtree(self.folder, ignore_errors=True)


class WorkerHost:
    def __init__(self, name: str) -> None:
        self._name = name
        self._folder = heartbeat.make_folder()
        self._worker: Any = None
        self._busy = False
        self._ending = False
        if _INTERRUPT:
            signal.signal(_INTERRUPT, self._interrupt)

    def locate(self) -> Packed:
        return pack(ActorLocation(ray.get_runtime_context().get_node_id(), os.getpid(), self._folder))

    def start(self, code: UserCode, factory: bytes) -> Packed:
        """Create the worker. `factory` is still pickled, because unpickling it needs the user's code installed."""

        def make() -> None:
            code.install(self._folder / "code")
            self._worker = pickle.loads(factory)()
            gc.freeze()  # Later garbage collections then skip the objects of the imported libraries.

        return pack(self._run(make))

    def call(self, method: str, arguments: Packed, *shared: Any) -> Packed:
        """`shared` has the values of the arguments that are `Elsewhere`: packed, or as a reference in a list."""
        return self._packed(method, self._answer(method, arguments, shared))

    @ray.method(num_returns=2)
    def call_leaving(self, field: str, method: str, arguments: Packed, *shared: Any) -> tuple[Packed, Packed | None]:
        """The answer, and apart from it this field, if that is too large for Ray to send along with a reply."""
        answer = self._answer(method, arguments, shared)
        packed = self._packed(method, answer)
        if isinstance(answer, Failure) or is_small(packed):
            return packed, None
        return pack(replace(answer, **{field: Elsewhere})), pack(getattr(answer, field))

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def _answer(self, method: str, arguments: Packed, shared: Sequence[Any]) -> Any:
        def work() -> Any:
            values = (_fetched(*each) if isinstance(each, list) else unpack(each) for each in shared)
            given = [next(values) if each is Elsewhere else each for each in unpack(arguments)]
            return getattr(self._worker, method)(*given)

        return self._run(work)

    def _packed(self, method: str, answer: Any) -> Packed:
        try:
            return pack(answer)
        except Exception as error:
            return pack(Failure(RayRLError(f"{self._name} cannot send its answer to {method}: {summary(error)}")))

    def _run(self, work: Any) -> Any:
        """The result of `work()`, or a `Failure` if it raises or is interrupted."""
        try:
            self._busy = True
            if self._ending:  # Calls queued behind an interrupted one must not delay `close`.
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
