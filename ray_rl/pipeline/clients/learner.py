"""The learner, in the driver or in one or more actors, as the driver sees it."""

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
    """Data-parallel learners. After a failure all take over the state of one that survived, so nothing is lost."""

    def __init__(self, pool: Pool, spec: LearnerWorkerSpec, failures: int) -> None:
        super().__init__(pool, spec)
        self._tolerance = failures
        self._connected = False
        self._current = dict(enumerate(pool.restarts))  # those that have the latest state, as of which restart
        self._connect()

    def call(self, method: Callable[[LearnerWorker, *P], R], *arguments: *P) -> R:
        for failures in count(1):
            self._connect()
            self._connected = False  # until all have answered, in case this is interrupted
            asked = range(self.pool.size if method in _CHANGING else 1)
            answers, problem = self._ask(dict.fromkeys(asked, (method.__name__, *arguments)))
            self._connected = len(answers) == len(asked)
            if answers and method in _CHANGING:  # one that answered has done it all, with the others' help
                self._current = {index: self.pool.restarts[index] for index in answers}
            if method is LearnerWorker.learn:
                for index in answers:
                    self.pool.reset_failures(index)
            if answers:
                return answers[min(answers)]
            self._tolerate(problem, failures)
        raise AssertionError

    def _connect(self) -> None:
        pool = self.pool
        failures = count(1)
        while not self._connected:
            pool.wait_for_all()
            # If none has survived, the replacements have all started from the last snapshot.
            donor = next((index for index, seen in self._current.items() if pool.restarts[index] == seen), 0)
            ranks = range(pool.size)
            problem = None
            with suppress(WorkerLost):
                handover = pool.ask(donor, "handover")
                timeout_s = 2 * pool.spec.timeout_s
                addresses, _ = self._ask({rank: ("prepare_to_join", rank, pool.size, timeout_s) for rank in ranks})
                if len(addresses) == pool.size:
                    within_s = min(_JOIN_WITHIN_S, pool.spec.timeout_s / 2)
                    joined, problem = self._ask(dict.fromkeys(ranks, ("join", addresses[0], within_s, handover)))
                    self._connected = len(joined) == pool.size
            if self._connected:
                self._current = dict(enumerate(pool.restarts))
            else:
                self._tolerate(problem, next(failures))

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
