"""The synchronous loop: every runner samples with the same weights, and then the learner learns from all of it."""

import math
from contextlib import suppress
from dataclasses import dataclass

from ray_rl.cluster.pool import Call
from ray_rl.core.errors import WorkerLost
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.training.loops.steps import TrainingStep
from ray_rl.training.results import Iteration, IterationLength, Progress
from ray_rl.training.workers.env_runners import EnvRunnerClient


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
        pool, envs, wanted = self.runners.pool, self.runners.spec.num_envs, self.batch_size or 1  # 1: any one round
        with iteration.learning:
            weights = self.step.weights()
        up_to_date: set[tuple[int, int]] = set()  # the runners that have these weights, as (index, restarts)
        while wanted > 0:
            runners = [(runner, pool.restarts[runner]) for runner in pool.wait_for_any()]
            share = math.ceil(wanted / (len(runners) * envs))
            length = min(self.fragment_length, share) if self.batch_size else self.fragment_length
            to_send = {each[0]: None if each in up_to_date else weights for each in runners}
            calls = {runner: self.runners.sample(runner, length, sent) for runner, sent in to_send.items()}
            up_to_date.update(runners)
            for runner, rollout in sorted(self._gather(calls).items()):
                wanted -= max(length * envs, rollout.env_steps)  # whole episodes take more
                self.runners.receive(runner, rollout, iteration)
                with iteration.learning:
                    self.step.add(runner, rollout)

    def _gather(self, calls: dict[int, Call]) -> dict[int, Rollout]:
        """Take answers as they come, so that one runner's error is not held up by a slow neighbour."""
        rollouts = {}
        while calls:
            runner = list(calls)[self.runners.pool.first_ready(list(calls.values())) if len(calls) > 1 else 0]
            with suppress(WorkerLost):
                rollouts[runner] = calls.pop(runner).result()
        return rollouts
