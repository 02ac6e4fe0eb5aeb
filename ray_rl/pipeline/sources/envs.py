"""The source whose steps env runners take."""

from ray_rl.pipeline.crew import Crew, Loop
from ray_rl.pipeline.iteration import IterationLength
from ray_rl.pipeline.schedules.base import Schedule
from ray_rl.pipeline.sources.base import Source
from ray_rl.pipeline.stores.base import TrainingStep


class FromEnvs(Source):
    steps_envs = True

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def start(self, crew: Crew, step: TrainingStep, least: IterationLength) -> Loop:
        return self._schedule.start(crew.runners, step, least)
