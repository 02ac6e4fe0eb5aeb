"""The synchronous schedule: every runner samples with the same weights, and then the learner learns from all of it."""

import math
from contextlib import suppress
from dataclasses import dataclass

from ray_rl.cluster.pool import Call
from ray_rl.config import run_defaults
from ray_rl.core.errors import ConfigError, WorkerLost
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.iteration import Iteration, IterationLength, Progress
from ray_rl.pipeline.schedules.base import Schedule
from ray_rl.pipeline.stores.base import TrainingStep


class Synchronous(Schedule):
    overlaps_learning = False

    def share_of_a_batch(self, runners: EnvRunnerSpec) -> int | None:
        batch = self._store.batch_env_steps
        return batch and math.ceil(batch / self._envs(runners))

    def fragment_length(self, runners: EnvRunnerSpec) -> int:
        """With a batch to fill, the runners that are up take longer fragments while another is lost."""
        default = self._store.batch_env_steps or run_defaults.REPLAY_FRAGMENT_LENGTH
        return self._settings.rollout_fragment_length or default

    def check(self, runners: EnvRunnerSpec) -> None:
        length = self._settings.rollout_fragment_length
        share = self.share_of_a_batch(runners)
        if length and share and length > share:
            envs = self._envs(runners)
            raise ConfigError(
                f"rollout_fragment_length ({length}) on each of {envs} envs is {length * envs} steps, more than "
                f"train_batch_size ({self._store.batch_env_steps}). Leave it out, or raise train_batch_size.",
                "rollout_fragment_length",
            )

    def start(self, runners: EnvRunnerClient, step: TrainingStep, least: IterationLength) -> "SynchronousLoop":
        return SynchronousLoop(runners, step, least, self.fragment_length(runners.spec), self._store.batch_env_steps)

    def _envs(self, runners: EnvRunnerSpec) -> int:
        return runners.num_envs * max(self._settings.num_env_runners, 1)


@dataclass
class SynchronousLoop:
    runners: EnvRunnerClient
    step: TrainingStep
    least: IterationLength
    fragment_length: int  # the most steps that each env takes in one call
    batch_size: int | None  # env steps to sample before learning. None takes one fragment from each runner

    def run_iteration(self, progress: Progress) -> Iteration:
        iteration = Iteration()
        with iteration.learning:
            self.step.begin_iteration(progress)
        while True:
            self._sample(iteration)
            with iteration.learning:
                self.step.learn(batch_complete=True)
            if self.least.is_reached(iteration):
                break
        with iteration.learning:
            iteration.learners = self.step.metrics()
        return iteration

    def _sample(self, iteration: Iteration) -> None:
        """Sample one batch. The runners that are up share it, and make up for any that is lost."""
        pool = self.runners.pool
        envs = self.runners.spec.num_envs
        wanted = self.batch_size or 1  # without a batch, any one round will do
        with iteration.learning:
            weights = self.step.weights()
        up_to_date: set[tuple[int, int]] = set()  # the runners that have these weights, as (index, restarts)
        while wanted > 0:
            runners = [(runner, pool.restarts[runner]) for runner in pool.wait_for_any()]
            share = math.ceil(wanted / (len(runners) * envs))
            length = min(self.fragment_length, share) if self.batch_size else self.fragment_length
            calls = {}
            for runner, restarts in runners:
                has_weights = (runner, restarts) in up_to_date
                calls[runner] = self.runners.sample(runner, length, None if has_weights else weights)
            up_to_date.update(runners)
            for runner, rollout in sorted(self._gather(calls).items()):
                wanted -= max(length * envs, rollout.env_steps)  # whole episodes take more
                self.runners.receive(runner, rollout, iteration)
                with iteration.learning:
                    self.step.take(runner, rollout)

    def _gather(self, calls: dict[int, Call]) -> dict[int, Rollout]:
        """Take answers as they come, so that one runner's error is not held up by a slow neighbour."""
        rollouts = {}
        while calls:
            ready = self.runners.pool.first_ready(list(calls.values())) if len(calls) > 1 else 0
            runner = list(calls)[ready]
            with suppress(WorkerLost):
                rollouts[runner] = calls.pop(runner).result()
        return rollouts
