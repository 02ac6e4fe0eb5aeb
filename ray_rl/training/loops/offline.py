"""The offline loop: the learner learns from a buffer of recorded episodes at a time, and then meets held-out ones."""

import time
from dataclasses import dataclass

from ray_rl.cluster.pool import Pool
from ray_rl.core import Weights, tree
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.core.result import VALIDATION_LOSS
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.env_runners.datasets.reader import Reading
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.learners.worker import LearnerWorker
from ray_rl.training.loops.steps import TrainingStep
from ray_rl.training.results import Iteration, IterationLength, Progress
from ray_rl.training.workers.learner import LearnerClient
from ray_rl.video.recorder import Recordings


@dataclass
class OfflineLoop:
    """The steps that it reads count as env steps, and the run's count of episodes is its place in the dataset."""

    reader: Pool
    learner: LearnerClient
    step: TrainingStep
    least: IterationLength
    batch_size: int
    dataset: DatasetSpec

    def run_iteration(self, progress: Progress) -> Iteration:
        iteration = Iteration()
        with iteration.learning:
            self.step.begin_iteration(progress)
        if self._weights(iteration).group("statistics").get("count") == 0:
            statistics = tree.flatten(self.reader.ask(0, "statistics"), "statistics")
            self.learner.call(LearnerWorker.set_weights, {DEFAULT_POLICY: statistics})
        while not (iteration.env_steps and self.least.is_reached(iteration)):
            left = self.least.env_steps - iteration.env_steps
            wanted = max(left, self.batch_size) if left > 0 or not iteration.env_steps else self.dataset.buffer_steps
            reading = self._read(iteration, "read", progress.episodes + iteration.episodes_read, wanted)
            iteration.env_steps += reading.steps
            iteration.episodes_read += reading.episodes
            with iteration.learning:
                self.step.add(0, Rollout([], Recordings(), {DEFAULT_POLICY: reading.fragment}, reading.steps))
                self.step.learn(batch_complete=True)
        iteration.learners = self.step.metrics()
        if len(self.dataset.split.held_out):
            fragment, steps = self._read(iteration, "read_held_out").fragment, progress.env_steps
            with iteration.learning:
                loss = self.learner.call(LearnerWorker.validation_loss, DEFAULT_POLICY, fragment, steps)
            iteration.learners[DEFAULT_POLICY][VALIDATION_LOSS] = loss
        return iteration

    def _weights(self, iteration: Iteration) -> Weights:
        with iteration.learning:
            return self.step.weights()[DEFAULT_POLICY]

    def _read(self, iteration: Iteration, method: str, *arguments: int) -> Reading:
        weights, began = self._weights(iteration), time.perf_counter()
        reading: Reading = self.reader.ask(0, method, *arguments, weights)
        iteration.time_spent.env += reading.reading_s
        iteration.time_spent.acting += time.perf_counter() - began - reading.reading_s
        return reading
