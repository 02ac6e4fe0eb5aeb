"""The interface of a source."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ray_rl.pipeline.crew import Crew, Loop
from ray_rl.pipeline.iteration import IterationLength
from ray_rl.pipeline.stores.base import TrainingStep


class Source(ABC):
    steps_envs: ClassVar[bool]

    @abstractmethod
    def start(self, crew: Crew, step: TrainingStep, least: IterationLength) -> Loop:
        """The loop that feeds `step`, in iterations of at `least` this length."""
