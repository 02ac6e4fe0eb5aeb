"""Training steps, which turn the runners' rollouts into updates: their base, and the on-policy one."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from statistics import fmean

from ray_rl.core import Metrics, Weights
from ray_rl.core.fragment import Fragment, join
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.learners.worker import LearnerWorker
from ray_rl.training.results import Progress
from ray_rl.training.workers.learner import LearnerClient


class TrainingStep(ABC):
    """`busy_cores` are those that runners use on the learner's node while it learns."""

    def __init__(self, learner: LearnerClient, busy_cores: int) -> None:
        self._learner, self._busy_cores = learner, busy_cores
        self._iteration = self._env_steps = 0
        self._blank: dict[str, Metrics] = {}  # by policy, as the iteration began; the losses are NaN
        self._latest: dict[str, Metrics] = {}
        self._measured: dict[str, list[tuple[int, Metrics]]] = defaultdict(list)  # with the gradient steps of each
        self.updates = 0  # gradient steps so far, of whichever policy took the most each time
        self.updates_per_env_step = 0.0  # an estimate, where it depends on the env

    def begin_iteration(self, progress: Progress) -> None:
        self._iteration, self._env_steps = progress.iteration, progress.env_steps
        arguments = progress.iteration, progress.env_steps, self._busy_cores
        self._blank = self._latest = self._learner.call(LearnerWorker.begin_iteration, *arguments)
        self._measured.clear()

    def weights(self) -> dict[str, Weights]:
        return self._learner.call(LearnerWorker.weights, self._iteration, self._env_steps)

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
            for key in (key for key, value in self._blank[name].items() if math.isnan(value)):
                known = [(metrics[key], count) for count, metrics in measured if not math.isnan(metrics[key])]
                means[name][key] = fmean(*zip(*known, strict=True)) if known else math.nan
        return means

    def _record(self, by_policy: dict[str, Metrics]) -> None:
        key = "num_optimizer_steps_lifetime"
        # A replaced learner counts from further back, so its difference may be negative.
        counts = {name: max(int(metrics[key] - self._latest[name][key]), 0) for name, metrics in by_policy.items()}
        for name, metrics in by_policy.items():
            self._measured[name].append((counts[name] or 1, metrics))
        self._latest = self._latest | by_policy
        self.updates += max(counts.values(), default=0)


class OnPolicyStep(TrainingStep):
    """Queues fragments until they make a training batch, and learns from them once."""

    def __init__(self, learner: LearnerClient, busy_cores: int, batch_size: int) -> None:
        super().__init__(learner, busy_cores)
        self._batch_size, self._queued_steps = batch_size, 0
        self._queue: dict[str, dict[int, list[Fragment]]] = defaultdict(dict)  # by policy, then by runner

    def begin_iteration(self, progress: Progress) -> None:
        super().begin_iteration(progress)
        self._queue, self._queued_steps = defaultdict(dict), 0  # an interrupted iteration may have left some

    def add(self, runner: int, rollout: Rollout) -> None:
        for name, fragment in rollout.fragments.items():
            self._queue[name].setdefault(runner, []).append(fragment)
        self._queued_steps += rollout.env_steps

    def learn(self, *, batch_complete: bool = False) -> bool:
        if self._queued_steps < self._batch_size and not batch_complete:
            return False
        queue, steps, before = self._queue, self._queued_steps, self.updates
        self._queue, self._queued_steps = defaultdict(dict), 0
        fragments = {name: {runner: join(each[runner]) for runner in sorted(each)} for name, each in queue.items()}
        self._record(self._learner.call(LearnerWorker.learn, fragments, self._env_steps))
        self._env_steps += steps
        self.updates_per_env_step = max(self.updates_per_env_step, (self.updates - before) / max(steps, 1))
        return True
