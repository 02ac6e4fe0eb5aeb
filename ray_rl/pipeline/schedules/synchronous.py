"""The synchronous schedules: every runner samples with the same weights, and the learner learns from all of it."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ray_rl.cluster.pool import Call
from ray_rl.config import run_defaults
from ray_rl.core.errors import ConfigError, WorkerLost
from ray_rl.core.weights import Weights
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
        length = self.fragment_length(runners.spec)
        return SynchronousLoop(runners, step, least, length, self._store.batch_env_steps, self.overlaps_learning)

    def _envs(self, runners: EnvRunnerSpec) -> int:
        return runners.num_envs * max(self._settings.num_env_runners, 1)


class Overlapped(Synchronous):
    """The runners begin the next batch before the learner has learned from this one."""

    overlaps_learning = True

    @property
    def is_an_iteration_behind(self) -> bool:
        settings = self._settings
        is_one_batch = settings.min_sample_timesteps_per_iteration <= settings.train_batch_size
        return is_one_batch and not settings.min_time_s_per_iteration


class _Round(NamedTuple):
    """One request to each runner that is up."""

    calls: dict[int, Call]
    env_steps: int  # that each was asked for


@dataclass
class SynchronousLoop:
    runners: EnvRunnerClient
    step: TrainingStep
    least: IterationLength
    fragment_length: int  # the most steps that each env takes in one call
    batch_size: int | None  # env steps to sample before learning. None takes one fragment from each runner
    overlaps: bool
    _ahead: list[_Round] = field(default_factory=list)  # the next batch's, while this one is learned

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
        with iteration.learning:
            weights = self.step.weights()
        whole = self.batch_size or 1  # without a batch, any one round will do
        wanted = whole
        up_to_date: set[tuple[int, int]] = set()
        ahead, self._ahead = self._ahead, []
        while wanted > 0 or ahead:
            asked = ahead.pop(0) if ahead else self._ask(wanted, weights, up_to_date)
            for runner, rollout in sorted(self._gather(asked.calls).items()):
                wanted -= max(asked.env_steps, rollout.env_steps)  # whole episodes take more
                self.runners.receive(runner, rollout, iteration)
                with iteration.learning:
                    self.step.take(runner, rollout)
        if self.overlaps:
            self._ask_ahead(whole, weights)

    def _ask_ahead(self, wanted: int, weights: dict[str, Weights]) -> None:
        """A runner that is sent weights starts new sequences, as a batch must, so all are sent them again."""
        up_to_date: set[tuple[int, int]] = set()
        while wanted > 0:
            asked = self._ask(wanted, weights, up_to_date)
            self._ahead.append(asked)
            wanted -= asked.env_steps * len(asked.calls)
            if self.runners.spec.whole_episodes:  # nobody knows yet how many steps that round will bring
                break

    def _ask(self, wanted: int, weights: dict[str, Weights], up_to_date: set[tuple[int, int]]) -> _Round:
        """`up_to_date` has the runners that have been sent these weights, as (index, restarts)."""
        pool = self.runners.pool
        envs = self.runners.spec.num_envs
        runners = [(runner, pool.restarts[runner]) for runner in pool.wait_for_any()]
        share = math.ceil(wanted / (len(runners) * envs))
        length = min(self.fragment_length, share) if self.batch_size else self.fragment_length
        calls = {}
        for runner, restarts in runners:
            has_weights = (runner, restarts) in up_to_date
            calls[runner] = self.runners.sample(runner, length, None if has_weights else weights)
        up_to_date.update(runners)
        return _Round(calls, length * envs)

    def _gather(self, calls: dict[int, Call]) -> dict[int, Rollout]:
        """Take answers as they come, so that one runner's error is not held up by a slow neighbour."""
        rollouts = {}
        while calls:
            ready = self.runners.pool.first_ready(list(calls.values())) if len(calls) > 1 else 0
            runner = list(calls)[ready]
            with suppress(WorkerLost):
                rollouts[runner] = calls.pop(runner).result()
        return rollouts
