"""The learners, in the driver or in an actor, as the driver sees them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ray_rl.algorithms.update import Batch
from ray_rl.cluster.placement import Placement
from ray_rl.cluster.pool import PoolSpec, WorkerId
from ray_rl.config.settings import Settings
from ray_rl.core.errors import WorkerLost
from ray_rl.core.fragment import Fragment
from ray_rl.core.tree import Tree
from ray_rl.core.weights import Weights
from ray_rl.learners.learner import Metrics
from ray_rl.learners.worker import LearnerWorker, PolicyPlan
from ray_rl.storage.checkpoint import PolicyState


class LearnerClient:
    """A replacement starts from the `states` of the last whole iteration, and is then given the call that was lost."""

    def __init__(
        self,
        settings: Settings,
        policies: Mapping[str, PolicyPlan],
        role: PoolSpec,
        placement: Placement,
        iteration: int,
    ) -> None:
        self._policies, self._iteration = dict(policies), iteration
        self._filtered = {
            name for name, policy in policies.items() if policy.module_spec.observation_filter != "NoFilter"
        }

        self.busy_cores = 0  # on its node, while it learns

        def factory(worker: WorkerId) -> Any:
            return partial(LearnerWorker, settings, self._policies, self._iteration)

        self.pool = placement.pool(role, factory)

    def begin(self, iteration: int, env_steps: int) -> dict[str, Metrics]:
        """Start an iteration. Gives the reports of one without updates."""
        self._iteration = iteration
        return self._ask("begin", iteration, env_steps, self.busy_cores)

    def learn(self, fragments: Mapping[str, Mapping[int, Fragment]], env_steps: int) -> dict[str, Metrics]:
        return self._ask("learn", fragments, env_steps, proves=True)

    def replay(self, batches: Mapping[str, Sequence[Batch]], env_steps: int) -> dict[str, tuple[Metrics, np.ndarray]]:
        return self._ask("replay", batches, env_steps, proves=True) if batches else {}

    def observe(self, fragments: Mapping[str, Fragment]) -> None:
        steps = {name: fragments[name].steps for name in self._filtered & fragments.keys()}
        if steps:
            self._ask("observe", {name: (each["inputs"]["obs"], each["valid"]) for name, each in steps.items()})

    def weights(self, iteration: int, env_steps: int) -> dict[str, Weights]:
        return self._ask("weights", iteration, env_steps)

    def states(self, env_steps: int) -> dict[str, PolicyState]:
        states = self._ask("states", env_steps)
        self._policies = {name: replace(policy, start=states[name]) for name, policy in self._policies.items()}
        return states

    def blank_reports(self, env_steps: int) -> dict[str, Metrics]:
        return self._ask("blank_reports", env_steps)

    def initial_states(self) -> dict[str, Tree]:
        return self._ask("initial_states")

    def has_gpu(self) -> bool:
        return self._ask("has_gpu")

    def _ask(self, method: str, *arguments: Any, proves: bool = False) -> Any:
        while True:  # the pool ends this, if the learner keeps failing or finds no room
            self.pool.wait_for_any()
            with suppress(WorkerLost):
                answer = self.pool.ask(0, method, *arguments)
                if proves:
                    self.pool.reset_failures(0)
                return answer
