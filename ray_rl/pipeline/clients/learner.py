"""The learner, in the driver or in one or more actors, as the driver sees it."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeVar, TypeVarTuple

from ray_rl.cluster.pool import Factory, Pool
from ray_rl.core.errors import PeerLost, RayRLError, WorkerError, WorkerLost
from ray_rl.learners.spec import LearnerWorkerSpec
from ray_rl.learners.worker import LearnerWorker
from ray_rl.storage.checkpoint import PolicyState

logger = logging.getLogger(__name__)

P = TypeVarTuple("P")
R = TypeVar("R")

_JOIN_WITHIN_S = 30.0
_CHANGING: tuple[Any, ...] = (
    LearnerWorker.after_episodes,
    LearnerWorker.begin_iteration,
    LearnerWorker.learn,
    LearnerWorker.observe,
    LearnerWorker.set_weights,
    LearnerWorker.take_survey,
)


def learner_factory(spec: LearnerWorkerSpec, iteration: int) -> Factory:
    return lambda _: partial(LearnerWorker, spec, iteration)


class LearnerClient:
    """If the learner is lost, its replacement starts from the last `snapshot` and is given the call again."""

    def __init__(self, pool: Pool, spec: LearnerWorkerSpec) -> None:
        self.pool = pool
        self._spec = spec

    @property
    def follows_episodes(self) -> bool:
        """Whether any trained policy's algorithm wants to hear of the episodes that end."""
        return any(
            policy.assemble().having("after_episodes") for policy in self._spec.policies.values() if policy.trained
        )

    def call(self, method: Callable[[LearnerWorker, *P], R], *arguments: *P) -> R:
        """Call one of `LearnerWorker`'s methods."""
        while True:  # the pool raises if the learner keeps failing or finds no room
            self.pool.wait_for_any()
            with suppress(WorkerLost):
                answer = self.pool.ask(0, method.__name__, *arguments)
                if method is LearnerWorker.learn:
                    self.pool.reset_failures(0)
                return answer

    def snapshot(self, iteration: int, env_steps: int) -> dict[str, PolicyState]:
        """Every policy's state, after this many iterations."""
        states = self.call(LearnerWorker.states, env_steps)
        policies = {name: replace(policy, start=states[name]) for name, policy in self._spec.policies.items()}
        self.pool.factory = learner_factory(replace(self._spec, policies=policies), iteration)
        return states


class SeveralLearners(LearnerClient):
    """Data-parallel learners, each with the whole state. Those that survive a failure make the same updates without
    the others. A replacement takes over their state and joins them, at the start of an iteration.
    """

    def __init__(self, pool: Pool, spec: LearnerWorkerSpec, failures: int) -> None:
        super().__init__(pool, spec)
        self._tolerance = failures
        self._connected = False
        self._current = dict(enumerate(pool.restarts))  # those that have the latest state, as of which restart
        self._last_snapshot: tuple[dict[str, PolicyState], int] | None = None  # with its iteration
        self.num_healthy = pool.size  # in the latest group
        self._connect()

    def call(self, method: Callable[[LearnerWorker, *P], R], *arguments: *P) -> R:
        if method is LearnerWorker.begin_iteration and len(self.pool.available()) > self.num_healthy:
            self._connected = False
        for failures in count(1):
            self._connect()
            self._connected = False  # until all have answered, in case this is interrupted
            asked = list(self._current) if method in _CHANGING else [min(self._current)]
            answers, problem = self._ask(dict.fromkeys(asked, (method.__name__, *arguments)))
            self._connected = len(answers) == len(asked)
            if answers and method in _CHANGING:  # one that answered has done it all, with the others' help
                self._current = {index: self._current[index] for index in answers}
            if method is LearnerWorker.learn:
                for index in answers:
                    self.pool.reset_failures(index)
            if answers:
                return answers[min(answers)]
            self._tolerate(problem, failures)
        raise AssertionError

    def snapshot(self, iteration: int, env_steps: int) -> dict[str, PolicyState]:
        states = super().snapshot(iteration, env_steps)
        self._last_snapshot = states, iteration
        return states

    def _connect(self) -> None:
        """Make a group of all the learners that are up, in the latest state."""
        failures = count(1)
        while not self._connected:
            group = {index: self.pool.restarts[index] for index in self.pool.wait_for_any()}
            try:
                self._form(list(group), self._donor(group))
            except WorkerLost:
                continue
            except PeerLost as problem:
                self._tolerate(problem, next(failures))
                continue
            self._connected = True
            self._current = group
            if len(group) != self.num_healthy:
                level = logging.WARNING if len(group) < self.num_healthy else logging.INFO
                logger.log(level, "Training goes on with %d of %d learners.", len(group), self.pool.size)
            self.num_healthy = len(group)

    def _donor(self, group: Mapping[int, int]) -> int:
        """One of these that has the latest state. If none has survived, one is given the last snapshot."""
        for index, restarts in group.items():
            if self._current.get(index) == restarts:
                return index
        if self._last_snapshot:  # a replacement was made from the snapshot of the time when it was asked for
            self.pool.ask(min(group), "start_from", *self._last_snapshot)
        return min(group)

    def _form(self, members: list[int], donor: int) -> None:
        pool = self.pool
        if members == [donor]:
            pool.ask(donor, "go_on_alone")
            return
        handover = pool.share(pool.ask(donor, "handover"))
        nodes = [pool.node_ids[index] for index in members]
        timeout_s = 2 * pool.spec.timeout_s
        addresses = self._ask_all(
            {index: ("prepare_to_join", rank, nodes, timeout_s) for rank, index in enumerate(members)}
        )
        within_s = min(_JOIN_WITHIN_S, pool.spec.timeout_s / 2)
        self._ask_all(dict.fromkeys(members, ("join", addresses[members[0]], within_s, handover)))

    def _ask_all(self, requests: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        answers, problem = self._ask(requests)
        if len(answers) < len(requests):
            raise problem or WorkerLost("a learner is being replaced.")
        return answers

    def _ask(self, requests: Mapping[int, tuple[Any, ...]]) -> tuple[dict[int, Any], PeerLost | None]:
        """The answers that came, and the connection's failure if no learner was lost. Any other error is raised."""
        calls = {index: self.pool.call(index, *request) for index, request in requests.items()}
        answers = {}
        errors: list[RayRLError] = []
        while calls:  # in the order in which they end, since replacing one that hangs frees the others
            index = list(calls)[self.pool.first_ready(list(calls.values()))]
            try:
                answers[index] = calls.pop(index).result()
            except RayRLError as error:
                errors.append(error)
        for failure in errors:
            if not isinstance(failure, PeerLost | WorkerLost):
                raise failure
        unexplained = [failure for failure in errors if isinstance(failure, PeerLost)]
        if errors and len(unexplained) == len(errors):
            return answers, unexplained[0]
        return answers, None

    def _tolerate(self, problem: PeerLost | None, failures: int) -> None:
        """The pool counts the learners that it replaces, but it cannot see a network that keeps failing."""
        if problem and failures > self._tolerance:
            raise WorkerError(f"{problem}\nThe learners failed to reach each other {failures} times in a row.")
