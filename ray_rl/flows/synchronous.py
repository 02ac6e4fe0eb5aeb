"""The synchronous flow: every runner samples with the same weights, and then the learners learn from all of it."""

import math

from ray_rl.config.flows import OnPolicySettings
from ray_rl.flows.flow import Flow, Iteration

DEFAULT_REPLAY_LENGTH = 4


class SynchronousFlow(Flow):
    def _run(self, iteration: Iteration) -> None:
        while True:
            weights = self._course.weights()
            for number, length in enumerate(self._lengths()):
                for runner, report in enumerate(
                    self._runners.pool.ask_all("sample", length, None if number else weights)
                ):
                    self._count(iteration, runner, report)
                    self._course.take(runner, report)
            self._course.learn(early=True)
            if self._has_enough(iteration):
                return

    def _lengths(self) -> list[int]:
        """The fragments that each runner makes between one round of updates and the next."""
        settings = self._settings
        if not isinstance(settings, OnPolicySettings):
            return [settings.rollout_fragment_length or DEFAULT_REPLAY_LENGTH]
        share = math.ceil(settings.train_batch_size / (self._runners.pool.size * self._runners.spec.num_envs))
        length = settings.rollout_fragment_length or share
        return [min(length, share - start) for start in range(0, share, length)]
