"""The source whose steps were recorded earlier. The steps that are learned from count as env steps."""

import logging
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
from ray_rl.pipeline.stores.buffers import dataset_rows
from ray_rl.pipeline.stores.replay import ReplayStep
from ray_rl.video.recorder import Recordings

logger = logging.getLogger(__name__)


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
    """Fills the replay, unless a checkpoint has. Each iteration then makes the updates of so many env steps.

    If the replay cannot hold the whole dataset, each iteration replaces its oldest episodes with the next ones. The
    run's count of episodes is then its place in the dataset.
    """

    _step: ReplayStep

    def __init__(self, crew: Crew, step: ReplayStep, least: IterationLength, batch_size: int) -> None:
        super().__init__(crew, step, least, batch_size)
        assert crew.replay
        self._replay = crew.replay
        self._capacity = crew.replay.specs[DEFAULT_POLICY].capacity
        self._holds_all = self._capacity >= dataset_rows(self._dataset)
        if not self._holds_all:
            logger.warning(
                "The replay has room for %s of the dataset's %s steps, so they take turns in it.",
                f"{self._capacity:,}",
                f"{self._dataset.steps:,}",
            )
        elif not self._is_restored():
            self._load_all()

    def run_iteration(self, progress: Progress) -> Iteration:
        iteration = self._begin(progress)
        if not self._holds_all:
            self._load_next(iteration, progress.episodes)
        steps = self._least.env_steps or self._batch_size
        with iteration.learning:
            while not self._is_over(iteration):
                iteration.env_steps += steps
                self._step.count(steps, learned_from=steps)
                self._step.learn()
            iteration.learners = self._step.metrics()
        return iteration

    @property
    def _rows(self) -> int:
        rows, _ = self._replay.sizes()[DEFAULT_POLICY]
        return rows

    def _is_restored(self) -> bool:
        if not self._replay.env_steps:
            return False
        return self._rows >= self._dataset.source.lengths()[self._dataset.split.learned].sum()

    def _load_all(self) -> None:
        episodes = len(self._dataset.split.learned)
        place = 0
        while place < episodes:
            place += self._load(place, episodes - place).episodes

    def _load_next(self, iteration: Iteration, place: int) -> None:
        """A buffer's worth of episodes, or as many as fill the replay."""
        while not iteration.episodes_read or self._rows < self._capacity:
            reading = self._load(place + iteration.episodes_read, len(self._dataset.split.learned))
            iteration.episodes_read += reading.episodes
            iteration.time_spent.env += reading.reading_s

    def _load(self, place: int, most_episodes: int) -> Reading:
        reading: Reading = self._reader.ask(0, "read_for_replay", place, most_episodes)
        self._replay.add(0, _as_rollout(reading))
        return reading


def _as_rollout(reading: Reading) -> Rollout:
    return Rollout([], Recordings(), {DEFAULT_POLICY: reading.fragment}, reading.steps)
