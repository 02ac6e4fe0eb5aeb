"""The interface of a schedule."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ray_rl.core import EnvRunnerResult
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.crew import Loop
from ray_rl.pipeline.iteration import IterationLength
from ray_rl.pipeline.stores.base import Store, TrainingStep


class Schedule(ABC):
    overlaps_learning: ClassVar[bool]  # runners sample while the learner learns

    def __init__(self, settings: Any, store: Store) -> None:
        self._settings = settings
        self._store = store

    @property
    def requests_in_flight(self) -> int:
        """The fragments that each runner may have under way."""
        return 1

    @property
    def is_an_iteration_behind(self) -> bool:
        """Whether all of an iteration's steps are taken while the one before it is learned."""
        return False

    def share_of_a_batch(self, runners: EnvRunnerSpec) -> int | None:
        """The steps that each env takes for one training batch, if all take the same."""
        return None

    @abstractmethod
    def fragment_length(self, runners: EnvRunnerSpec) -> int:
        """The most steps that each env takes in one call."""

    def check(self, runners: EnvRunnerSpec) -> None:
        """Refuse settings that these runners cannot follow."""
        return

    @abstractmethod
    def start(self, runners: EnvRunnerClient, step: TrainingStep, least: IterationLength) -> Loop: ...

    def blank_metrics(self) -> EnvRunnerResult:
        """The keys that it adds to the runners' results."""
        return EnvRunnerResult()
