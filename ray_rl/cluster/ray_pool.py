"""The pool that keeps each worker in a Ray actor, and replaces one that dies, hangs, or whose env raises."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cloudpickle
import ray

from ray_rl.cluster import private
from ray_rl.cluster.actor import Actor, Shared, end, fetch, is_ready
from ray_rl.cluster.connection import is_single_machine
from ray_rl.cluster.host import Elsewhere, Failure, WorkerHost, is_small, pack
from ray_rl.cluster.pool import Call, Factory, Pool, PoolSpec, RetryLimits, WorkerId
from ray_rl.cluster.waiting import ROOM_WITHIN_S, wait_for
from ray_rl.core.errors import ConfigError, EnvError, RayRLError, WorkerError, WorkerLost, summary

logger = logging.getLogger(__name__)

_CLOSE_TIMEOUT_S = 10.0
_FAILED_CLOSE_TIMEOUT_S = 2.0  # the run is waiting
_HEALTHY_AFTER_S = 60.0  # a worker that has answered calls for this long has its failures reset


class _Call:
    def __init__(
        self, pool: "RayPool", index: int, actor: Actor, ref: Any, left: dict[str, Shared] | None = None
    ) -> None:
        self._pool = pool
        self._index = index
        self.actor = actor
        self.ref = ref
        self._sent_at = time.monotonic()
        self._left = left or {}
        self.answered = False  # as far as is known, which saves asking Ray again

    @property
    def deadline(self) -> float:
        return max(self._sent_at, self.actor.heartbeat_at) + self._pool.spec.timeout_s

    def done(self) -> bool:
        self._pool.require_ray()
        return self.timed_out() or is_ready(self.ref)

    def timed_out(self) -> bool:
        """Whether the call will never be answered. A slow worker's heartbeat moves its deadline back."""
        if self.actor.ended:
            return True
        if time.monotonic() <= self.deadline or is_ready(self.ref):
            return False
        self.actor.read_heartbeat()
        return time.monotonic() > self.deadline

    def result(self) -> Any:
        pool = self._pool
        name = self._pool.spec.worker_name(self._index)
        if not self.answered:
            pool.first_ready([self])
        if self.actor.ended:
            raise WorkerLost(f"{name} has been replaced.")
        if not (self.answered or is_ready(self.ref)):
            end([self.actor], _FAILED_CLOSE_TIMEOUT_S)
            silent = f"{name} made no progress for {pool.spec.timeout_s:g} s (sample_timeout_s)."
            raise pool.replace(self._index, WorkerError(silent + self.actor.interrupted_at(self.ref)))
        try:
            value = fetch(self.ref)
        except ray.exceptions.RayError as error:
            raise pool.replace(self._index, _death(name, error)) from None
        if not isinstance(value, Failure):
            self.actor.answered_at = max(self.actor.answered_at, self._sent_at)  # it may be read long after
            left = {field: each for field, each in self._left.items() if getattr(value, field) is Elsewhere}
            return replace(value, **left) if left else value
        if isinstance(value.error, EnvError) and value.error.raised:
            raise pool.replace(self._index, value.error)
        raise value.error


class RayPool(Pool):
    """The actors start in the background. `options` has Ray's options for each, and `code` is the user's code."""

    def __init__(
        self, spec: PoolSpec, factory: Factory, options: list[dict[str, Any]], code: Any, retry_limits: RetryLimits
    ) -> None:
        super().__init__(spec, factory)
        self._options = options
        self._code = code
        self.retry_limits = retry_limits
        self._failures = [0] * self.size
        self._fatal_error: RayRLError | None = None  # set once a worker has failed too often
        name = spec.name.title().replace(" ", "")  # as Ray's tools show it
        # Reporting each call to Ray's dashboard would cost a fast run 2% of its time. The actors still show there.
        remote = ray.remote(enable_task_events=False)  # type: ignore[call-overload]  # Ray's overloads lack it
        self._class: Any = remote(type(name, (WorkerHost,), {}))
        self.actors = [self._request_actor(index) for index in range(self.size)]

    def call(self, index: int, method: str, *arguments: Any) -> Call:
        self.require_ray()
        actor = self.actors[index]
        return _Call(self, index, actor, actor.send(method, arguments))

    def share(self, value: Any) -> Any:
        self.require_ray()
        packed = pack(value)
        return Shared(packed if is_small(packed) else ray.put(packed))

    def call_leaving(self, field: str, index: int, method: str, *arguments: Any) -> Call:
        self.require_ray()
        actor = self.actors[index]
        ref, left = actor.send_leaving(field, method, arguments)
        return _Call(self, index, actor, ref, {field: left})

    def available(self) -> list[int]:
        if self._fatal_error:
            raise self._fatal_error
        self.require_ray()
        for index, actor in enumerate(self.actors):
            if not actor.up:
                self._advance(index)
        return [index for index, actor in enumerate(self.actors) if actor.up]

    @property
    def concurrency(self) -> int:
        return max(sum(actor.up for actor in self.actors), 1)

    def wait_for_any(self, *, wait_for_room: bool = True) -> list[int]:
        if not self.available():
            wait_for([self], self.retry_limits.start_timeout_s, everyone=False, wait_for_room=wait_for_room)
        return [index for index, actor in enumerate(self.actors) if actor.up]

    def lacks_room(self) -> bool:
        if self.available() or any(actor.location for actor in self.actors) or is_single_machine():
            return False
        is_overdue = time.monotonic() > max(actor.asked_at for actor in self.actors) + ROOM_WITHIN_S
        return is_overdue or not any(node["Alive"] and self.spec.fits(node["Resources"]) for node in ray.nodes())

    def first_ready(self, calls: Sequence[Any]) -> int:
        self.require_ray()
        refs = [call.ref for call in calls]
        while not calls[0].answered:
            left = min(-math.inf if call.actor.ended else call.deadline for call in calls) - time.monotonic()
            done = ray.wait(refs, timeout=max(left, 0))[0]
            if done and len(refs) > 1:
                done = ray.wait(refs, num_returns=len(refs), timeout=0)[0]
            answered = set(done)
            for call in calls:
                call.answered = call.ref in answered
            for place, call in enumerate(calls):
                if call.answered or call.timed_out():
                    return place
        return 0

    def reset_failures(self, index: int) -> None:
        self._failures[index] = 0

    def replace(self, index: int, error: RayRLError) -> RayRLError:
        """Ask for a new worker, unless this one has failed too often. Returns the error to raise."""
        actor = self.actors[index]
        end([actor], _FAILED_CLOSE_TIMEOUT_S)
        was_healthy = actor.answered_at - actor.up_since > _HEALTHY_AFTER_S
        self._failures[index] = 1 if was_healthy else self._failures[index] + 1
        if self._failures[index] > self.retry_limits.failures:
            failures = self._failures[index]
            tries = f"failed {failures} times in a row" if failures > 1 else "failed 1 time"
            self._fatal_error = type(error)(
                f"{error}\n{self.spec.worker_name(index)} {tries} (num_consecutive_failures_tolerance)."
            )
            return self._fatal_error
        logger.warning("%s\n%s is being replaced.", error, self.spec.worker_name(index))
        self.restarts[index] += 1
        self.actors[index] = self._request_actor(index)
        return WorkerLost(str(error))

    def evict_one(self, to: PoolSpec) -> None:
        """End a worker on the node where the fewest must go for `to` to fit, but never the last. Pending actors are
        withdrawn too, or they would take its resources. All of them are requested again when this pool is next used.
        """
        if any("scheduling_strategy" in options for options in self._options):  # each has its own bundle
            return
        living = [actor for actor in self.actors if not actor.ended]
        for actor in living:
            actor.locate()
        if victim := _in_the_way([actor for actor in living if actor.location], self.spec, to):
            logger.warning("%s gives its place to the %s.", self.spec.worker_name(self.actors.index(victim)), to.name)
            end([actor for actor in living if not actor.location], 0)
            end([victim], _FAILED_CLOSE_TIMEOUT_S)

    def close(self) -> None:
        end(self.actors, _CLOSE_TIMEOUT_S)

    def require_ray(self) -> None:
        """Almost any use of Ray would start it afresh, with its own defaults, and without these actors."""
        if not ray.is_initialized():
            raise WorkerError(f"{self.spec.worker_name(0)} is gone, since Ray has been shut down.")

    def _request_actor(self, index: int) -> Actor:
        try:
            factory = cloudpickle.dumps(self.factory(WorkerId(index, self.restarts[index], self._failures[index])))
        except Exception as error:
            raise ConfigError(
                f"the env or the model cannot be sent to an actor. {summary(error)}. "
                "Make what cannot be pickled inside the env or the model, or use local_mode."
            ) from error
        try:
            handle = self._class.options(**self._options[index]).remote(self.spec.worker_name(index))
        except ValueError as error:
            raise ConfigError(
                f"Ray cannot reserve {self.spec.needs_in_words} for each {self.spec.name}: {error}"
            ) from None
        return Actor(handle, self._code, factory)

    def _advance(self, index: int) -> None:
        """See how far an actor has got with starting."""
        actor = self.actors[index]
        name = self.spec.worker_name(index)
        now = time.monotonic()
        if actor.ended:  # it was evicted
            if actor.location:
                self.restarts[index] += 1
            self.actors[index] = self._request_actor(index)
            return
        limit = self.retry_limits.start_timeout_s or self.spec.timeout_s
        problem: RayRLError | None = None
        overdue = self.restarts[index] and now > actor.asked_at + ROOM_WITHIN_S
        if overdue and not (actor.location or actor.missed or is_ready(actor.located)):
            actor.missed = True
            logger.warning("%s will be back when a node has %s free.", name, self.spec.needs_in_words)
        try:
            if not actor.location and is_ready(actor.located):
                actor.location = fetch(actor.located)
                actor.placed_at = now
            if actor.location and is_ready(actor.started):
                self.node_ids[index] = actor.location.node
                failure = fetch(actor.started)
                if not failure:
                    actor.up_since = now
                elif not self.restarts[index]:  # it has never worked, so the settings are at fault
                    raise failure.error
                else:
                    problem = failure.error
            elif now > actor.placed_at + limit:
                setting = "actor_start_timeout_s" if self.retry_limits.start_timeout_s else "sample_timeout_s"
                problem = WorkerError(f"{name} did not start within {limit:g} s ({setting}).")
                if not self.restarts[index]:
                    raise problem
        except ray.exceptions.RayError as error:
            problem = _death(name, error)
            # Ray may send an actor to a node that it does not yet know to be dead. That is no failure of the worker's.
            if not (actor.location or _never_started(error)) and now < actor.asked_at + limit:
                end([actor], 0)
                self.actors[index] = self._request_actor(index)
                problem = None
                self.actors[index].asked_at = actor.asked_at
        if problem:
            outcome = self.replace(index, problem)
            if not isinstance(outcome, WorkerLost):
                raise outcome


def _in_the_way(placed: Sequence[Actor], each: PoolSpec, wanted: PoolSpec) -> Actor | None:
    """One of the fewest actors that would leave room on a node. None if there is room, or if all would have to go."""
    free = private.free_resources_by_node()
    if any(map(wanted.fits, free.values())):
        return None
    for count in range(1, len(placed)):
        freed = Counter({name: count * amount for name, amount in each.needs.items()})
        for node, resources in free.items():
            there = [actor for actor in placed if actor.location and actor.location.node == node]
            if count <= len(there) and wanted.fits(freed + Counter(resources)):
                return there[-1]
    return None


def _never_started(error: Exception) -> bool:
    causes = ray.exceptions.RuntimeEnvSetupError, ray.exceptions.ActorUnschedulableError
    return isinstance(error, causes) or getattr(error, "actor_init_failed", False)


def _death(name: str, error: Exception) -> WorkerError:
    """Ray's message is a page of guesses, except where the actor never came to life."""
    if _never_started(error):
        return WorkerError(f"{name} could not be started.\n{summary(error)}")
    return WorkerError(f"{name} was lost: its process or its node has gone ({type(error).__name__}).")
