"""What the flows have in common."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from ray_rl.config.settings import Settings
from ray_rl.core.fragment import Episode
from ray_rl.core.timers import Stopwatch, TimeSpent
from ray_rl.core.weights import Weights
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.training.loops.steps import TrainingStep
from ray_rl.training.results import Progress
from ray_rl.training.workers.env_runners import EnvRunnerGroup


@dataclass
class Iteration:
    env_steps: int = 0
    episodes: list[Episode] = field(default_factory=list)
    videos: list[dict[str, Any]] = field(default_factory=list)
    learners: dict[str, dict[str, float]] = field(default_factory=dict)
    runners: dict[str, Any] = field(default_factory=dict)  # what the flow adds to the result's "env_runners"
    spent: TimeSpent = field(default_factory=TimeSpent)


class TrainingLoop(ABC):
    def __init__(self, settings: Settings, runners: EnvRunnerGroup, course: TrainingStep) -> None:
        self._settings, self._runners, self._course = settings, runners, course
        self._learning = Stopwatch()  # around every call to the course

    @classmethod
    def blank(cls) -> dict[str, float]:
        """The numbers that it adds to the result's "env_runners"."""
        return {}

    def step(self, progress: Progress) -> Iteration:
        iteration, began, _ = Iteration(runners=self.blank()), time.perf_counter(), self._learning.lap()
        with self._learning:
            self._course.begin(progress)
        self._run(iteration)
        with self._learning:
            iteration.learners = self._course.statistics()
        iteration.spent.learning = self._learning.lap()
        iteration.spent.sampling = time.perf_counter() - began - iteration.spent.learning
        return iteration

    @abstractmethod
    def _run(self, iteration: Iteration) -> None: ...

    def _count(self, iteration: Iteration, runner: int, report: Rollout) -> None:
        iteration.env_steps += report.env_steps
        iteration.episodes += report.episodes
        iteration.videos += self._runners.receive(runner, report)
        at_once = self._runners.pool.at_once
        iteration.spent.env += report.env_s / at_once
        iteration.spent.acting += report.acting_s / at_once

    def _weights(self) -> dict[str, Weights]:
        with self._learning:
            return self._course.weights()

    def _take(self, runner: int, report: Rollout) -> None:
        with self._learning:
            self._course.take(runner, report)

    def _learn(self, *, early: bool = False) -> bool:
        with self._learning:
            return self._course.learn(early=early)

    def _has_enough(self, iteration: Iteration) -> bool:
        return iteration.env_steps >= self._settings.min_sample_timesteps_per_iteration
