"""The synchronous flow: every runner samples with the same weights, and then the learners learn from all of it."""

import math
from contextlib import suppress
from typing import Any

from ray_rl.config.training import OnPolicySettings
from ray_rl.core.errors import WorkerLost
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.training.loops.base import Iteration, TrainingLoop

DEFAULT_REPLAY_LENGTH = 4


class SynchronousLoop(TrainingLoop):
    def _run(self, iteration: Iteration) -> None:
        while True:
            self._sample(iteration)
            self._learn(early=True)
            if self._has_enough(iteration):
                return

    def _sample(self, iteration: Iteration) -> None:
        """What one round of updates needs. The runners that are up share it out, and make up for any that is lost."""
        settings, pool, envs = self._settings, self._runners.pool, self._runners.spec.num_envs
        on_policy, weights = isinstance(settings, OnPolicySettings), self._weights()
        wanted = settings.train_batch_size if isinstance(settings, OnPolicySettings) else 1
        current: set[tuple[int, int]] = set()  # the runners that have these weights
        while wanted > 0:
            runners = [(runner, pool.restarts[runner]) for runner in pool.wait_for_any()]
            share = math.ceil(wanted / (len(runners) * envs))
            longest = settings.rollout_fragment_length
            length = min(longest or share, share) if on_policy else longest or DEFAULT_REPLAY_LENGTH
            requests = {each[0]: (length, None if each in current else weights) for each in runners}
            current.update(runners)
            for runner, report in sorted(self._gather(requests).items()):
                wanted -= length * envs
                self._count(iteration, runner, report)
                self._take(runner, report)

    def _gather(self, requests: dict[int, tuple[Any, ...]]) -> dict[int, Rollout]:
        """As they come, so that one runner's error is not held up by a slow neighbour."""
        pool, reports = self._runners.pool, {}
        calls = [(runner, pool.call(runner, "sample", *arguments)) for runner, arguments in requests.items()]
        while calls:
            runner, call = calls.pop(pool.first_ready([call for _, call in calls]) if len(calls) > 1 else 0)
            with suppress(WorkerLost):
                reports[runner] = call.result()
        return reports
