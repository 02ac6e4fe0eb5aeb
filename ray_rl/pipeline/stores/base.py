"""The interface of a store, and of the training step that turns its rollouts into updates."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from statistics import fmean
from typing import Any, ClassVar

from ray_rl.cluster.pool import PoolSpec
from ray_rl.core import Episode, Metrics, Weights
from ray_rl.core.fragment import with_copies
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.learners.learner import PolicyLearner
from ray_rl.learners.spec import LearnerSpec
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.pipeline.clients.learner import LearnerClient
from ray_rl.pipeline.crew import Crew
from ray_rl.pipeline.iteration import Progress
from ray_rl.storage.checkpoint import PolicyState


class TrainingStep(ABC):
    """`busy_cores` are those that runners use on the learner's node while it learns."""

    def __init__(self, learner: LearnerClient, busy_cores: int) -> None:
        self._learner = learner
        self._busy_cores = busy_cores
        self._iteration = 0
        self._env_steps = 0
        self._blank: dict[str, Metrics] = {}  # by policy, as the iteration began; the losses are NaN
        self._latest: dict[str, Metrics] = {}
        self._measured: dict[str, list[tuple[int, Metrics]]] = defaultdict(list)  # with the gradient steps of each
        self._follows_episodes = learner.follows_episodes
        self._ended: list[Episode] = []  # that the algorithm has yet to hear of, if it follows them
        self._last_update: dict[str, Metrics] = {}  # by policy, from this iteration or an earlier one
        self.updates = 0  # gradient steps so far, of whichever policy took the most each time
        self.updates_per_env_step = 0.0  # an estimate, where it depends on the env

    def begin_iteration(self, progress: Progress) -> None:
        self._iteration = progress.iteration
        self._env_steps = progress.env_steps
        self._blank = self._learner.call(
            LearnerWorker.begin_iteration, progress.iteration, progress.env_steps, self._busy_cores
        )
        self._latest = self._blank
        self._measured.clear()

    def weights(self) -> dict[str, Weights]:
        return self._learner.call(LearnerWorker.weights, self._iteration, self._env_steps)

    def take(self, runner: int, rollout: Rollout) -> None:
        """Store a rollout's steps, and keep its episodes until the next update if the algorithm follows them."""
        if self._follows_episodes:
            self._ended += with_copies(rollout.episodes)
        self.add(runner, rollout)

    @abstractmethod
    def add(self, runner: int, rollout: Rollout) -> None: ...

    @abstractmethod
    def learn(self, *, batch_complete: bool = False) -> bool:
        """Make the updates that are due, and return whether the iteration may end here.

        With `batch_complete`, no more steps are coming, even if a vector env's resets have left the batch short.
        """

    def metrics(self) -> dict[str, Metrics]:
        """The iteration's metrics: means over its gradient steps for losses, and the latest value of all else."""
        means = {name: dict(latest) for name, latest in self._latest.items()}
        for name, measured in self._measured.items():
            losses = [key for key, value in self._blank[name].items() if math.isnan(value)]
            for key in losses:
                values = []
                counts = []
                for count, metrics in measured:
                    if not math.isnan(metrics[key]):
                        values.append(metrics[key])
                        counts.append(count)
                means[name][key] = fmean(values, counts) if values else math.nan
        return means

    def _tell_of_episodes(self) -> None:
        """Of those that have ended, once there has been an update whose metrics can go with them."""
        if self._ended and self._last_update:
            self._learner.call(LearnerWorker.after_episodes, self._ended, self._last_update, self._env_steps)
            self._ended = []

    def _record(self, by_policy: dict[str, Metrics]) -> None:
        self._last_update = self._last_update | by_policy
        self._tell_of_episodes()
        key = "num_optimizer_steps_lifetime"
        # A replaced learner counts from further back, so its difference may be negative.
        counts = {name: max(int(metrics[key] - self._latest[name][key]), 0) for name, metrics in by_policy.items()}
        for name, metrics in by_policy.items():
            self._measured[name].append((counts[name] or 1, metrics))
        self._latest = self._latest | by_policy
        self.updates += max(counts.values(), default=0)


class Store(ABC):
    """What a store asks of the runners and the learner. `start` gives the `TrainingStep` that runs it.

    It is made from the run's settings. A method that takes `settings` gets one policy's.
    """

    keeps_steps: ClassVar[bool] = False  # they outlast the update
    is_checkpointed = False
    batch_env_steps: int | None = None  # that it waits for before it learns. None if it learns after any number
    exploration_spread: float | None = None  # if given, each runner explores at a rate of its own

    def __init__(self, settings: Any, learner_type: type[PolicyLearner]) -> None:
        self._settings = settings
        self.learner_type = learner_type

    @abstractmethod
    def fragment_spec(self) -> FragmentSpec: ...

    def gradient_step(self, settings: Any) -> tuple[str, int]:
        """The setting that limits the agent steps in one gradient step, and that limit."""
        return "train_batch_size", settings.train_batch_size

    @abstractmethod
    def learner_spec(self, spec: LearnerSpec, settings: Any) -> LearnerSpec:
        """The spec, with the fields that `learner_type` reads."""

    def check(self, settings: Any, module_spec: ModuleSpec, *, multi_agent: bool) -> None:
        """Refuse sizes that do not fit a trained policy."""
        return

    def settings_to_go_on(self, starts: list[PolicyState], env_steps: int) -> dict[str, Any]:
        """The settings that follow from the stored states that the trained policies start with."""
        return {}

    def shards(self) -> PoolSpec:
        """The workers that hold the steps, if it `keeps_steps`."""
        return PoolSpec("replay shard", 0, 0)

    @abstractmethod
    def start(self, crew: Crew, busy_cores: int, progress: Progress) -> TrainingStep: ...

    def blank_metrics(self, env_steps: int) -> Metrics:
        """The keys that it adds to each learner's results."""
        return {}
