"""Courses: how the runners' reports become updates."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from ray_rl.config.training import OnPolicySettings
from ray_rl.core.fragment import Fragment, join
from ray_rl.core.weights import Weights
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.learners.learner import Metrics
from ray_rl.training.results import Progress
from ray_rl.training.workers.learner import LearnerClient


class TrainingStep(ABC):
    updates_per_env_step: float  # roughly, where it depends on the env

    def __init__(self, learners: LearnerClient) -> None:
        self._learners = learners
        self.updates = 0  # since the course was made, by whichever policy took the most each time

    def begin(self, progress: Progress) -> None:
        """Start an iteration."""
        self._iteration, self._env_steps = progress.iteration, progress.env_steps
        self._before = self._latest = self._learners.begin(progress.iteration, progress.env_steps)
        self._measured: dict[str, list[tuple[int, Metrics]]] = defaultdict(list)

    def weights(self) -> dict[str, Weights]:
        return self._learners.weights(self._iteration, self._env_steps)

    @abstractmethod
    def take(self, runner: int, report: Rollout) -> None: ...

    @abstractmethod
    def learn(self, *, early: bool = False) -> bool:
        """Make the updates that are due, and say whether an iteration may end here. `early` says that no more is coming
        for this batch, which may be short where a vector env spent steps on resetting.
        """

    def statistics(self) -> dict[str, Metrics]:
        """The iteration's: means over its updates of what they measured, and the latest of everything else."""
        means = {name: dict(latest) for name, latest in self._latest.items()}
        for name, reports in self._measured.items():
            for key in (key for key, value in self._before[name].items() if math.isnan(value)):
                known = [(report[key], count) for count, report in reports if not math.isnan(report[key])]
                means[name][key] = fmean(*zip(*known, strict=True)) if known else math.nan
        return means

    def _note(self, reports: Mapping[str, Metrics]) -> None:
        key = "num_optimizer_steps_lifetime"
        counts = {name: max(int(report[key] - self._latest[name][key]), 0) for name, report in reports.items()}
        for name, report in reports.items():
            self._measured[name].append((counts[name] or 1, report))  # a replaced learner counts from further back
        self._latest = self._latest | dict(reports)
        self.updates += max(counts.values(), default=0)


class OnPolicyStep(TrainingStep):
    """Reports are queued until they make a training batch, and are learned from once."""

    def __init__(self, settings: OnPolicySettings, learners: LearnerClient) -> None:
        super().__init__(learners)
        self._batch_size, self.updates_per_env_step = settings.train_batch_size, 0.0

    def begin(self, progress: Progress) -> None:
        super().begin(progress)
        self._queue: dict[str, dict[int, list[Fragment]]] = defaultdict(dict)
        self._queued = 0

    def take(self, runner: int, report: Rollout) -> None:
        for name, fragment in report.fragments.items():
            self._queue[name].setdefault(runner, []).append(fragment)
        self._queued += report.env_steps

    def learn(self, *, early: bool = False) -> bool:
        if self._queued < self._batch_size and not early:
            return False
        queue, steps, before = self._queue, self._queued, self.updates
        self._queue, self._queued = defaultdict(dict), 0
        joined = {name: {runner: join(each[runner]) for runner in sorted(each)} for name, each in queue.items()}
        self._note(self._learners.learn(joined, self._env_steps))
        self._env_steps += steps
        self.updates_per_env_step = max(self.updates_per_env_step, (self.updates - before) / max(steps, 1))
        return True
