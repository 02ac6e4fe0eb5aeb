"""The learner, in the driver or in an actor, as the driver sees it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, TypeVarTuple

from ray_rl.cluster.pool import Factory, Pool
from ray_rl.core.errors import WorkerLost
from ray_rl.learners.spec import LearnerWorkerSpec
from ray_rl.learners.worker import LearnerWorker
from ray_rl.storage.checkpoint import PolicyState

P = TypeVarTuple("P")
R = TypeVar("R")


def learner_factory(spec: LearnerWorkerSpec, iteration: int) -> Factory:
    return lambda _: partial(LearnerWorker, spec, iteration)


class LearnerClient:
    """If the learner is lost, its replacement starts from the last `snapshot` and is given the call again."""

    def __init__(self, pool: Pool, spec: LearnerWorkerSpec) -> None:
        self.pool, self._spec = pool, spec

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
