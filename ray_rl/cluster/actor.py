"""The driver's handle on one Ray actor: starting it, calling it, checking its heartbeat and ending it."""

import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_rl.cluster.host import ActorLocation, Elsewhere, Failure, pack, unpack
from ray_rl.core.errors import RayRLError, summary

_FETCH_TIMEOUT_S = 20.0
_NODE_TASK_TIMEOUT_S = 30.0
_GRACE_S = 0.2


def is_ready(ref: Any) -> bool:
    return bool(ray.wait([ref], timeout=0)[0])


def fetch(ref: Any) -> Any:
    """The result of a finished call. Raises a `RayError` if the actor or the result has been lost."""
    return unpack(ray.get(ref, timeout=_FETCH_TIMEOUT_S))


class Shared(NamedTuple):
    """An argument that is already packed. Ray fetches a reference to one before the call, unless it is in a list."""

    packed: Any


class Actor:
    def __init__(self, handle: Any, code: Any, factory: bytes) -> None:
        self._handle = handle
        self.asked_at = time.monotonic()
        self.located = handle.locate.remote()
        self.started = handle.start.remote(code, factory)
        self._last_call = self.started
        self.location: ActorLocation | None = None  # None until Ray has placed it on a node.
        self.placed_at = math.inf
        self.up_since = math.inf
        self.heartbeat_at = -math.inf  # When it was last known to have made progress.
        self.answered_at = -math.inf  # When the driver sent the latest call that it has answered.
        self.ended = False
        self.missed = False  # Whether the user has been warned that it is waiting for a node.

    @property
    def up(self) -> bool:
        return self.up_since < math.inf and not self.ended

    def send(self, method: str, arguments: tuple[Any, ...]) -> Any:
        self._last_call = self._handle.call.remote(*_message(method, arguments))
        return self._last_call

    def send_leaving(self, field: str, method: str, arguments: tuple[Any, ...]) -> tuple[Any, Shared]:
        self._last_call, left = self._handle.call_leaving.remote(field, *_message(method, arguments))
        return self._last_call, Shared([left])

    def locate(self) -> None:
        with suppress(ray.exceptions.RayError):
            if not self.location and is_ready(self.located):
                self.location = fetch(self.located)
                self.placed_at = time.monotonic()

    def read_heartbeat(self) -> None:
        """Bring `heartbeat_at` up to date. It stays as it is if the node does not answer."""
        for silence in _run_on_nodes(ActorLocation.seconds_since_heartbeat, [self], _NODE_TASK_TIMEOUT_S):
            self.heartbeat_at = max(self.heartbeat_at, time.monotonic() - silence)

    def interrupted_at(self, ref: Any) -> str:
        """A sentence with the traceback of the user's code if this call was interrupted, and otherwise empty."""
        with suppress(ray.exceptions.RayError):
            answer = fetch(ref) if is_ready(ref) else None
            if isinstance(answer, Failure) and answer.interrupted and str(answer.error):
                return f" It was in:\n{answer.error}"
        return ""


def _message(method: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    own = [Elsewhere if isinstance(each, Shared) else each for each in arguments]
    try:
        packed = pack(own, cloudpickle.dumps)  # they may hold a user's lambda
    except (TypeError, pickle.PicklingError) as error:
        raise RayRLError(f"the arguments of {method} cannot be sent to an actor: {summary(error)}") from None
    return method, packed, *(each.packed for each in arguments if isinstance(each, Shared))


def end(actors: Sequence[Actor], timeout_s: float) -> None:
    """Interrupt the actors and let them close their envs. Even if that fails, kill them and remove their files."""
    actors = [actor for actor in actors if not actor.ended]
    if not (actors and ray.is_initialized()):
        return
    try:
        ray.wait([actor.located for actor in actors], num_returns=len(actors), timeout=_GRACE_S)
        for actor in actors:
            actor.locate()
        if placed := [actor for actor in actors if actor.location]:  # Actors with no node have no envs to close.
            last_calls = [actor._last_call for actor in placed]
            _, busy = ray.wait(last_calls, num_returns=len(placed), timeout=_GRACE_S, fetch_local=False)
            _run_on_nodes(ActorLocation.interrupt, [actor for actor in placed if actor._last_call in busy], 0)
            ray.wait([actor._handle.close.remote() for actor in placed], num_returns=len(placed), timeout=timeout_s)
    finally:
        for actor in actors:
            actor.ended = True
            ray.kill(actor._handle)
        _run_on_nodes(ActorLocation.clean_up, actors, timeout_s)


def _run_on_nodes(job: Callable[[ActorLocation], Any], actors: Sequence[Actor], timeout_s: float) -> list[Any]:
    """Run `job` for each actor, on that actor's node. Returns the results of the jobs that succeeded in time."""
    here = ray.get_runtime_context().get_node_id()
    results = []
    refs = []
    for where in (actor.location for actor in actors if actor.location):
        if where.node == here:
            with suppress(OSError):
                results.append(job(where))
        else:
            there = NodeAffinitySchedulingStrategy(where.node, soft=False)
            refs.append(ray.remote(job).options(num_cpus=0, max_retries=0, scheduling_strategy=there).remote(where))
    if not refs:
        return results
    finished, _ = ray.wait(refs, num_returns=len(refs), timeout=timeout_s)
    for ref in finished:
        with suppress(ray.exceptions.RayError):
            results.append(ray.get(ref))
    return results
