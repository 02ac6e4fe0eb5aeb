"""What the flows have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from ray_rl.config.settings import Settings
from ray_rl.flows.course import Course
from ray_rl.fragment import Episode
from ray_rl.runners.env_runner import Report
from ray_rl.runners.group import RunnerGroup
from ray_rl.runs.results import Progress


@dataclass
class Iteration:
    env_steps: int = 0
    episodes: list[Episode] = field(default_factory=list)
    videos: list[dict[str, Any]] = field(default_factory=list)
    learners: dict[str, dict[str, float]] = field(default_factory=dict)
    runners: dict[str, Any] = field(default_factory=dict)  # what the flow adds to the result's "env_runners"


class Flow(ABC):
    def __init__(self, settings: Settings, runners: RunnerGroup, course: Course) -> None:
        self._settings, self._runners, self._course = settings, runners, course

    @classmethod
    def blank(cls) -> dict[str, float]:
        """The numbers that it adds to the result's "env_runners"."""
        return {}

    def step(self, progress: Progress) -> Iteration:
        iteration = Iteration(runners=self.blank())
        self._course.begin(progress)
        self._run(iteration)
        iteration.learners = self._course.statistics()
        return iteration

    @abstractmethod
    def _run(self, iteration: Iteration) -> None: ...

    def _count(self, iteration: Iteration, runner: int, report: Report) -> None:
        iteration.env_steps += report.env_steps
        iteration.episodes += report.episodes
        iteration.videos += self._runners.receive(runner, report)

    def _has_enough(self, iteration: Iteration) -> bool:
        return iteration.env_steps >= self._settings.min_sample_timesteps_per_iteration
