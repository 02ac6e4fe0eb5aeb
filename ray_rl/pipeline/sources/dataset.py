"""The source whose steps were recorded earlier. The steps that are learned from count as env steps."""

import time
from typing import Any

from ray_rl.core import Weights
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.core.result import VALIDATION_LOSS
from ray_rl.env_runners.datasets.reader import Reading
from ray_rl.env_runners.rollout import Rollout
from ray_rl.learners.worker import LearnerWorker
from ray_rl.pipeline.crew import Crew, Loop
from ray_rl.pipeline.iteration import Iteration, IterationLength, Progress
from ray_rl.pipeline.sources.base import Source
from ray_rl.pipeline.stores.base import TrainingStep
from ray_rl.pipeline.stores.replay import ReplayStep
from ray_rl.video.recorder import Recordings


class FromDataset(Source):
    steps_envs = False

    def __init__(self, settings: Any) -> None:
        self._settings = settings

    def start(self, crew: Crew, step: TrainingStep, least: IterationLength) -> Loop:
        if isinstance(step, ReplayStep):
            return _LoadedLoop(crew, step, least, self._settings.train_batch_size)
        return _StreamingLoop(crew, step, least, self._settings.train_batch_size)


class _DatasetLoop:
    def __init__(self, crew: Crew, step: TrainingStep, least: IterationLength, batch_size: int) -> None:
        assert crew.dataset
        self._reader = crew.runners.pool
        self._learner = crew.learner
        self._dataset = crew.dataset
        self._step = step
        self._least = least
        self._batch_size = batch_size

    def _begin(self, progress: Progress) -> Iteration:
        """Observations and rewards get the whole dataset's statistics before the first update."""
        iteration = Iteration()
        with iteration.learning:
            self._step.begin_iteration(progress)
        if self._learner.call(LearnerWorker.needs_survey, DEFAULT_POLICY, progress.env_steps):
            statistics, rewards = self._reader.ask(0, "survey")
            self._learner.call(LearnerWorker.take_survey, DEFAULT_POLICY, statistics, rewards)
        return iteration

    def _is_over(self, iteration: Iteration) -> bool:
        return iteration.env_steps > 0 and self._least.is_reached(iteration)

    def _weights(self, iteration: Iteration) -> Weights:
        with iteration.learning:
            return self._step.weights()[DEFAULT_POLICY]


class _StreamingLoop(_DatasetLoop):
    """Learns from a buffer of episodes at a time, and then meets held-out ones.

    The run's count of episodes is its place in the dataset.
    """

    def run_iteration(self, progress: Progress) -> Iteration:
        iteration = self._begin(progress)
        while not self._is_over(iteration):
            left = self._least.env_steps - iteration.env_steps
            wanted = max(left, self._batch_size)
            if left <= 0 and iteration.env_steps:  # only the iteration's least time is still to pass
                wanted = self._dataset.buffer_steps
            reading = self._read(iteration, "read", progress.episodes + iteration.episodes_read, wanted)
            iteration.env_steps += reading.steps
            iteration.episodes_read += reading.episodes
            with iteration.learning:
                self._step.add(0, _as_rollout(reading))
                self._step.learn(batch_complete=True)
        iteration.learners = self._step.metrics()
        if len(self._dataset.split.held_out):
            fragment = self._read(iteration, "read_held_out").fragment
            with iteration.learning:
                loss = self._learner.call(LearnerWorker.validation_loss, DEFAULT_POLICY, fragment, progress.env_steps)
            iteration.learners[DEFAULT_POLICY][VALIDATION_LOSS] = loss
        return iteration

    def _read(self, iteration: Iteration, method: str, *arguments: int) -> Reading:
        weights = self._weights(iteration)
        began = time.perf_counter()
        reading: Reading = self._reader.ask(0, method, *arguments, weights)
        iteration.time_spent.env += reading.reading_s
        iteration.time_spent.acting += time.perf_counter() - began - reading.reading_s
        return reading


class _LoadedLoop(_DatasetLoop):
    """Puts the whole dataset in the replay, unless a checkpoint has. It then makes the updates of so many env steps."""

    _step: ReplayStep

    def __init__(self, crew: Crew, step: ReplayStep, least: IterationLength, batch_size: int) -> None:
        super().__init__(crew, step, least, batch_size)
        assert crew.replay
        rows, _ = crew.replay.sizes()[DEFAULT_POLICY]
        if crew.replay.env_steps and rows >= self._dataset.steps:
            return
        place = 0
        while place < len(self._dataset.split.learned):
            reading = self._reader.ask(0, "read_for_replay", place)
            crew.replay.add(0, _as_rollout(reading))
            place += reading.episodes

    def run_iteration(self, progress: Progress) -> Iteration:
        iteration = self._begin(progress)
        steps = self._least.env_steps or self._batch_size
        with iteration.learning:
            while not self._is_over(iteration):
                iteration.env_steps += steps
                self._step.count(steps, learned_from=steps)
                self._step.learn()
            iteration.learners = self._step.metrics()
        return iteration


def _as_rollout(reading: Reading) -> Rollout:
    return Rollout([], Recordings(), {DEFAULT_POLICY: reading.fragment}, reading.steps)
