"""The pool that keeps each worker in a Ray actor. Every wait has a deadline, and a long one is explained."""

import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_rl.cluster.host import Failure, Host, interrupt, pack, unpack
from ray_rl.cluster.pool import Pending, Pool, Role
from ray_rl.errors import ConfigError, WorkerError, summary

logger = logging.getLogger(__name__)

_EXPLAIN_AFTER_S = 20.0
_GRACE_S = 0.5
_CLOSE_TIMEOUT_S = 10.0


class _Calls:
    def __init__(
        self, refs: dict[Any, str], doing: str, timeout_s: float, setting: str, *, explain: bool = False
    ) -> None:
        """`refs` has the worker's name for each reference."""
        self.refs, self._doing, self._timeout_s, self._setting = refs, doing, timeout_s, setting
        self.deadline = time.monotonic() + timeout_s
        self._explain = explain

    def ready(self) -> bool:
        _, waiting = ray.wait(list(self.refs), num_returns=len(self.refs), timeout=0)
        return not waiting or time.monotonic() > self.deadline

    def results(self) -> list[Any]:
        values, waiting = {}, list(self.refs)
        while waiting:  # one at a time, so that a failure is not held up by a slow neighbour
            left = max(self.deadline - time.monotonic(), 0.0)
            done, waiting = ray.wait(waiting, timeout=min(left, _EXPLAIN_AFTER_S))
            if done:
                values[done[0]] = self._value(done[0])
                continue
            names = ", ".join(self.refs[ref] for ref in waiting)
            if left <= _EXPLAIN_AFTER_S:
                raise WorkerError(f"{names} did not {self._doing} within {self._timeout_s:g} s ({self._setting}).")
            if self._explain:
                self._explain = False
                logger.warning(
                    "Waiting up to %g s (%s) for %s to %s.", self._timeout_s, self._setting, names, self._doing
                )
        return [values[ref] for ref in self.refs]

    def _value(self, ref: Any) -> Any:
        try:
            value = unpack(ray.get(ref, timeout=_EXPLAIN_AFTER_S))
        except ray.exceptions.RayError as error:
            raise WorkerError(f"{self.refs[ref]} was lost. {summary(error)}") from None
        if isinstance(value, Failure):
            raise value.error
        return value


class RayPool(Pool):
    def __init__(self, role: Role, factories: Sequence[Callable[[], Any]], start_timeout_s: float) -> None:
        self.size, self.node_ids = len(factories), []
        self._role, self._start_timeout_s = role, start_timeout_s
        self._names = [role.worker_name(index) for index in range(self.size)]
        try:
            pickled = [cloudpickle.dumps(factory) for factory in factories]
        except Exception as error:
            raise ConfigError(
                f"the env or the model cannot be sent to an actor. {summary(error)}. "
                "Make what cannot be pickled inside the env or the model, or use local_mode."
            ) from error
        actor: Any = ray.remote(Host).options(num_cpus=role.cpus, resources=role.resources)
        self._actors = [actor.remote(name) for name in self._names]
        paths = [os.path.abspath(path) for path in sys.path]
        self._located = [host.locate.remote() for host in self._actors]
        self._started = [host.start.remote(paths, data) for host, data in zip(self._actors, pickled, strict=True)]
        self._last_calls = dict(enumerate(self._started))

    def wait_until_started(self) -> None:
        needs = ", ".join(f"{n:g} {name}" for name, n in {"CPU": self._role.cpus, **self._role.resources}.items())
        places = self._await(self._located, f"find a node with {needs} free")
        self.node_ids = [node for node, _ in places]
        self._await(self._started, "make its envs")

    def submit(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> Pending:
        refs = {index: self._actors[index].call.remote(method, pack(values)) for index, values in arguments.items()}
        self._last_calls |= refs
        named = {ref: self._names[index] for index, ref in refs.items()}
        return _Calls(named, method.replace("_", " "), self._role.call_timeout_s, "sample_timeout_s")

    def first_ready(self, calls: Sequence[Any]) -> int:
        refs = [ref for call in calls for ref in call.refs]
        while True:
            done = set(ray.wait(refs, num_returns=len(refs), timeout=0)[0])
            for place, call in enumerate(calls):
                if done.issuperset(call.refs) or time.monotonic() > call.deadline:
                    return place
            left = min(call.deadline for call in calls) - time.monotonic()
            ray.wait([ref for ref in refs if ref not in done], timeout=max(left, 0))

    def close(self) -> None:
        """Interrupt what the workers are doing, let them close their envs, and end the actors whatever happens."""
        actors, self._actors = self._actors, []
        if not (actors and ray.is_initialized()):
            return
        try:
            placed = ray.wait(self._located, num_returns=self.size, timeout=_GRACE_S)[0]  # the others have no envs
            busy = ray.wait(
                list(self._last_calls.values()), num_returns=self.size, timeout=_GRACE_S, fetch_local=False
            )[1]
            closing = []
            for host, located, last_call in zip(actors, self._located, self._last_calls.values(), strict=True):
                if located in placed:
                    if last_call in busy:
                        _interrupt(located)
                    closing.append(host.close.remote())
            if closing:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_TIMEOUT_S)
        finally:
            for host in actors:
                ray.kill(host)

    def _await(self, refs: list[Any], doing: str) -> list[Any]:
        named = dict(zip(refs, self._names, strict=True))
        return _Calls(named, doing, self._start_timeout_s, "actor_start_timeout_s", explain=True).results()


def _interrupt(located: Any) -> None:
    """Signal the actor that gave this answer to `locate`, from its own node."""
    with suppress(ProcessLookupError, ray.exceptions.RayError):  # it may be gone already
        node, pid = unpack(ray.get(located, timeout=_GRACE_S))
        if node == ray.get_runtime_context().get_node_id():
            interrupt(pid)
        else:
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            ray.remote(interrupt).options(num_cpus=0, scheduling_strategy=there).remote(pid)
