"""The worker that holds all of a run's policies."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_rl.algorithms import find_algorithm
from ray_rl.algorithms.update import Batch
from ray_rl.backends import get_backend
from ray_rl.config.settings import Settings
from ray_rl.config.training import ReplaySettings
from ray_rl.core.fragment import Fragment
from ray_rl.core.seeds import SeedStream, derive, generator
from ray_rl.core.tree import Tree
from ray_rl.core.weights import Weights
from ray_rl.learners.learner import Metrics
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.learners.replay import ReplayLearner
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.observations import Columns
from ray_rl.storage.checkpoint import PolicyState


@dataclass(frozen=True)
class PolicyPlan:
    module_spec: ModuleSpec
    settings: Settings  # the run's, with this policy's own laid over them
    trained: bool
    start: PolicyState | None  # what it is loaded from


class LearnerWorker:
    """A frozen policy is only its stored state, so it may come from a run of any algorithm."""

    def __init__(self, settings: Settings, policies: Mapping[str, PolicyPlan], iteration: int) -> None:
        assert settings.seed is not None
        self._seed, self._names = settings.seed, list(policies)
        self.ops = get_backend(settings.framework, training=True, gpu=settings.num_gpus > 0)
        kind = ReplayLearner if isinstance(settings, ReplaySettings) else OnPolicyLearner
        self.live: dict[str, Any] = {}
        self._frozen: dict[str, PolicyState] = {}
        for number, (name, policy) in enumerate(policies.items()):
            if policy.start and not (policy.trained and policy.module_spec.native):  # before any weights are made
                BatchPolicy(policy.module_spec, None, training=False).check(Weights.acting(policy.start.arrays, 0))
            if policy.start and not policy.trained:
                self._frozen[name] = PolicyState(
                    policy.module_spec.to_json(), policy.start.learner, policy.start.arrays
                )
                continue
            algorithm = find_algorithm(settings.algorithm)(policy.settings)
            learner = kind(policy.module_spec, algorithm, self.ops, derive(self._seed, SeedStream.WEIGHTS, number))
            if policy.start:
                learner.set_state(policy.start)
            if policy.trained:
                self.live[name] = learner
            else:
                self._frozen[name] = learner.get_state()
        self.begin(iteration)

    def begin(self, iteration: int, env_steps: int = 0, busy_cores: int = 0) -> dict[str, Metrics]:
        """Threads that wait for one another are very slow on cores that runners are `busy` on."""
        for learner in self.live.values():
            learner.most_threads = max((os.cpu_count() or 1) - busy_cores, 1) if busy_cores else None
        self._rngs = {
            name: generator(self._seed, SeedStream.MINIBATCHES, iteration, number)
            for number, name in enumerate(self.live)
        }
        return self.blank_reports(env_steps)

    def has_gpu(self) -> bool:
        return self.ops.has_gpu()

    def learn(self, fragments: Mapping[str, Mapping[int, Fragment]], env_steps: int) -> dict[str, Metrics]:
        """On-policy, from each policy's fragments by runner."""
        return {name: self.live[name].learn(each, env_steps, self._rngs[name]) for name, each in fragments.items()}

    def observe(self, observations: Mapping[str, tuple[Columns, np.ndarray]]) -> None:
        for name, (obs, valid) in observations.items():
            self.live[name].observe(obs, valid)

    def replay(self, batches: Mapping[str, Sequence[Batch]], env_steps: int) -> dict[str, tuple[Metrics, np.ndarray]]:
        return {name: self.live[name].learn(each, env_steps, self._rngs[name]) for name, each in batches.items()}

    def initial_states(self) -> dict[str, Tree]:
        return {name: learner.network.initial_state for name, learner in self.live.items()}

    def blank_reports(self, env_steps: int) -> dict[str, Metrics]:
        return {name: learner.blank_report(env_steps) for name, learner in self.live.items()}

    def weights(self, iteration: int, env_steps: int) -> dict[str, Weights]:
        frozen = {name: Weights.acting(state.arrays, iteration).exploring(0.0) for name, state in self._frozen.items()}
        return frozen | {name: learner.weights(iteration, env_steps) for name, learner in self.live.items()}

    def states(self, env_steps: int) -> dict[str, PolicyState]:
        return {name: self._frozen.get(name) or self.live[name].get_state(env_steps) for name in self._names}

    def close(self) -> None:
        pass
