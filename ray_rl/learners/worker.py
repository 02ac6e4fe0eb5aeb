"""The worker that holds all of a run's policies, in the driver or in an actor."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ray_rl.backends import get_backend
from ray_rl.backends.base import Backend
from ray_rl.cluster.connection import any_has_gone, node_address
from ray_rl.core import Batch, Episode, Fragment, Metrics, Tree, Weights
from ray_rl.core.machine import cpu_count
from ray_rl.core.seeds import SeedStream, generator
from ray_rl.learners.learner import PolicyLearner
from ray_rl.learners.spec import LearnerSpec, LearnerWorkerSpec
from ray_rl.learners.state import acting_weights
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.normaliser import Statistics
from ray_rl.storage.checkpoint import PolicyState
from ray_rl.storage.schemas import untrained_record

_TARGET_GROUPS = {"weights": "target", "buffers": "target_buffers"}


class Handover(NamedTuple):
    """All that a learner needs to go on from where another is, even within an iteration."""

    states: dict[str, PolicyState]
    unsaved: dict[str, dict[str, Any]]  # by trained policy
    rngs: dict[str, np.random.Generator]


class BlankStep(NamedTuple):
    """What only a built network can tell of a trained policy's steps."""

    state: Tree  # the recurrent state at an episode's start
    extra: dict[str, np.ndarray]  # the extra columns, as zeros


class LearnerWorker:
    """A trained policy has a learner. A frozen one is only its stored state, so it may come from any algorithm."""

    def __init__(self, spec: LearnerWorkerSpec, iteration: int) -> None:
        self._spec = spec
        self._ops = get_backend(spec.framework, training=True, gpu=spec.gpu)
        self.learners: dict[str, Any] = {}
        self._cpus = cpu_count()
        self._peers: Any = None  # the collective, if there are several learners
        self._frozen: dict[str, PolicyState] = {}
        for name, policy in spec.policies.items():
            # A checkpoint may describe a huge network, so compare shapes before any weights are made.
            if policy.start and not (policy.trained and policy.module_spec.native):
                BatchPolicy(policy.module_spec, None, training=False).check(Weights.acting(policy.start.arrays, 0))
            if policy.trained:
                self.learners[name] = make_learner(policy, self._ops)
            elif policy.module_spec.heuristic:
                self._frozen[name] = PolicyState(policy.module_spec.to_json(), untrained_record(), {})
            elif policy.start:
                self._frozen[name] = replace(policy.start, module_spec=policy.module_spec.to_json())
            else:
                self._frozen[name] = make_learner(policy, self._ops).get_state()
        self.begin_iteration(iteration)

    def begin_iteration(self, iteration: int, env_steps: int = 0, busy_cores: int = 0) -> dict[str, Metrics]:
        """Seed this iteration. The learners leave `busy_cores` to runners, since contending threads are very slow."""
        self._rngs = {}
        for number, (name, learner) in enumerate(self.learners.items()):
            self._rngs[name] = generator(self._spec.seed, SeedStream.MINIBATCHES, iteration, number)
            learner.max_threads = max(self._cpus - busy_cores, 1)
        return self.blank_metrics(env_steps)

    def learn(self, data: Mapping[str, Mapping[int, Fragment] | Sequence[Batch]], env_steps: int) -> dict[str, Any]:
        """Give each policy's learner its fragments, or its batches from replay, and return what its `learn` does."""
        with self._together() if self._peers else nullcontext():
            return {name: self.learners[name].learn(each, env_steps, self._rngs[name]) for name, each in data.items()}

    def after_episodes(self, episodes: Sequence[Episode], metrics: Mapping[str, Metrics], env_steps: int) -> None:
        """Tell the policies that have just learned, with these `metrics`, of the episodes that have ended."""
        for name, latest in metrics.items():
            self.learners[name].after_episodes(episodes, latest, env_steps)

    def prepare_to_join(self, rank: int, nodes: Sequence[str], timeout_s: float) -> tuple[str, int]:
        """Become one of several learners, on these nodes. Returns the address at which to `join` that of rank 0."""
        from ray_rl.backends.torch.collective import Collective

        for learner in self.learners.values():
            learner.share_steps(lambda: self._peers)
        self.go_on_alone()
        self._peers = Collective(rank, len(nodes), node_address(), timeout_s, partial(any_has_gone, nodes))
        return self._peers.address

    def join(self, address: tuple[str, int], within_s: float, handover: Handover) -> None:
        """Take over this state, as all the others do, and connect to them."""
        self._set_states(handover.states)
        for name, unsaved in handover.unsaved.items():
            self.learners[name].set_unsaved_state(unsaved)
        self._rngs = handover.rngs
        self._peers.join(address, within_s)

    def go_on_alone(self) -> None:
        if self._peers:
            self._peers.leave()
        self._peers = None

    def handover(self) -> Handover:
        unsaved = {name: learner.unsaved_state() for name, learner in self.learners.items()}
        return Handover(self.states(0), unsaved, self._rngs)

    def start_from(self, states: Mapping[str, PolicyState], iteration: int) -> None:
        """Become the learner that would have been made from these states, after this many iterations."""
        self._set_states(states)
        self.begin_iteration(iteration)

    def _set_states(self, states: Mapping[str, PolicyState]) -> None:
        for name, state in states.items():
            if name in self.learners:
                self.learners[name].set_state(state)
            else:
                self._frozen[name] = state

    @contextmanager
    def _together(self) -> Iterator[None]:
        """If any learner fails, each goes back to where this call began, so that all can be given it again."""
        rngs = deepcopy(self._rngs)
        try:
            with ExitStack() as undoing:
                for learner in self.learners.values():
                    undoing.enter_context(learner.all_or_nothing())
                yield
        except BaseException:
            self._rngs = rngs
            self._peers.leave()
            raise

    def observe(self, runner: int, fragments: Mapping[str, Fragment]) -> None:
        for name, fragment in fragments.items():
            self.learners[name].observe(runner, fragment)

    def needs_survey(self, name: str, env_steps: int) -> bool:
        return self.learners[name].needs_survey(env_steps)

    def take_survey(self, name: str, statistics: Statistics, rewards: Fragment) -> None:
        self.learners[name].take_survey(statistics, rewards)

    def validation_loss(self, name: str, fragment: Fragment, env_steps: int) -> float:
        return self.learners[name].validation_loss(fragment, env_steps)

    def weights(self, iteration: int, env_steps: int) -> dict[str, Weights]:
        frozen = {name: acting_weights(state, iteration).exploring(0.0) for name, state in self._frozen.items()}
        return frozen | {name: learner.weights(iteration, env_steps) for name, learner in self.learners.items()}

    def set_weights(self, changes: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        """Replace these of each policy's arrays, in any target network too. The optimiser's state stays."""
        for name, arrays in changes.items():
            state = self._frozen.get(name) or self.learners[name].get_state()
            new = dict(arrays)
            for key, array in arrays.items():
                group, _, path = key.partition("/")
                if group in _TARGET_GROUPS:
                    new.setdefault(f"{_TARGET_GROUPS[group]}/{path}", array)
            state = replace(state, arrays={key: new.get(key, old) for key, old in state.arrays.items()})
            self._set_states({name: state})

    def states(self, env_steps: int) -> dict[str, PolicyState]:
        states = self._frozen | {name: learner.get_state(env_steps) for name, learner in self.learners.items()}
        return {name: states[name] for name in self._spec.policies}

    def blank_metrics(self, env_steps: int) -> dict[str, Metrics]:
        return {name: learner.blank_metrics(env_steps) for name, learner in self.learners.items()}

    def blank_steps(self) -> dict[str, BlankStep]:
        return {
            name: BlankStep(learner.network.initial_state, learner.blank_extra)
            for name, learner in self.learners.items()
        }

    def has_gpu(self) -> bool:
        return self._ops.has_gpu()

    def close(self) -> None:
        pass


def make_learner(spec: LearnerSpec, ops: Backend) -> PolicyLearner:
    learner = spec.learner_type(spec, ops)
    if spec.start:
        learner.set_state(spec.start)
    return learner
