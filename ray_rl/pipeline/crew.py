"""What a pipeline is started with, and what it gives back."""

from dataclasses import dataclass
from typing import Protocol

from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.clients.learner import LearnerClient
from ray_rl.pipeline.clients.replay import ReplayClient
from ray_rl.pipeline.iteration import Iteration, Progress


@dataclass(frozen=True)
class Crew:
    """The workers that train, up and running."""

    runners: EnvRunnerClient  # with a `dataset`, its pool has the reader
    learner: LearnerClient
    replay: ReplayClient | None
    dataset: DatasetSpec | None
    runners_beside_learner: int  # the cores that they use on its node


class Loop(Protocol):
    def run_iteration(self, progress: Progress) -> Iteration: ...
