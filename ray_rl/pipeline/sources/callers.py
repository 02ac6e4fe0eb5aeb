"""The source whose steps are taken by simulators that call in. The run may have to wait for them without end."""

import math
import time
from dataclasses import dataclass
from operator import methodcaller

from ray_rl.core.errors import OutOfTime
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.crew import Crew, Loop
from ray_rl.pipeline.iteration import Iteration, IterationLength, Progress
from ray_rl.pipeline.schedules.base import Schedule
from ray_rl.pipeline.sources.envs import FromEnvs
from ray_rl.pipeline.stores.base import TrainingStep


class FromCallers(FromEnvs):
    def __init__(self, schedule: Schedule, stop: dict[str, float]) -> None:
        super().__init__(schedule)
        self._stop_s = stop.get("time_total_s", math.inf)

    def start(self, crew: Crew, step: TrainingStep, least: IterationLength) -> Loop:
        return _TimedLoop(super().start(crew, step, least), crew.runners, step, self._schedule, self._stop_s)


@dataclass
class _TimedLoop:
    """An iteration that is still waiting when the run's time is up ends with no steps, like one that is interrupted."""

    loop: Loop
    runners: EnvRunnerClient
    step: TrainingStep
    schedule: Schedule
    stop_s: float

    def run_iteration(self, progress: Progress) -> Iteration:
        left_s = self.stop_s - progress.time_total_s
        deadline = time.monotonic() + left_s if left_s > 0 else math.inf  # a script may train on past `stop`
        self.runners.pool.ask(0, "call_envs", methodcaller("wait_until", deadline))
        try:
            return self.loop.run_iteration(progress)
        except OutOfTime:
            return Iteration(learners=self.step.metrics(), runner_metrics=self.schedule.blank_metrics())
