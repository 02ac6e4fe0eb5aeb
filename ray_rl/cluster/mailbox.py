"""A mailbox that runners on other nodes can reach."""

import threading
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_rl.core.mailbox import Mailbox

_CALL_TIMEOUT_S = 10.0


class RayMailbox(Mailbox):
    """A mailbox in an actor on the driver's node, which outlives the others. A sender sends one item at a time."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._actor: Any = ray.remote(Mailbox).options(num_cpus=0, max_concurrency=2, scheduling_strategy=here).remote()
        self._in_flight: Any = None
        self._open = True

    def accepts(self) -> bool:
        if self._in_flight is not None and ray.wait([self._in_flight], timeout=0)[0]:
            self._open = bool(self._answer(self._in_flight))
            self._in_flight = None
        return self._open and self._in_flight is None

    def put(self, item: Any) -> bool:
        self._in_flight = self._actor.put.remote(item)
        return self._open

    def take(self, timeout_s: float) -> Any:
        return self._answer(self._actor.take.remote(timeout_s), pause_s=timeout_s)

    def shut(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)  # A sender's next call fails, so it stops sending.

    @staticmethod
    def _answer(ref: Any, pause_s: float = 0.0) -> Any:
        with suppress(ray.exceptions.RayError):
            return ray.get(ref, timeout=_CALL_TIMEOUT_S)
        threading.Event().wait(pause_s)  # Calls to a dead actor fail at once, so pause to avoid a busy loop.
        return None
