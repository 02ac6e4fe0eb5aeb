"""Warnings for a run that is not learning as it could. Each is given once, and names the cause and a remedy."""

import logging
import math

from ray_rl.core import Result
from ray_rl.pipeline.iteration import Iteration, Progress
from ray_rl.training.diagnosis.limits import Reach
from ray_rl.training.diagnosis.policy import PolicyDiagnosis
from ray_rl.training.diagnosis.waiting import Waiting
from ray_rl.training.plan import Plan

logger = logging.getLogger(__name__)

_STEPS_OF_EACH_ENV = 2000  # within which an episode should have ended
_STEPS_IN_ALL = 10_000  # the least that is waited for one
_NO_LIMITS = " Until one ends, constraints has no effect, since its limits are on episodes' sums."


class Diagnosis:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        steps_envs = plan.pipeline.source.steps_envs
        envs = plan.total_envs
        self._policies = {name: PolicyDiagnosis(name, plan, envs) for name in plan.training.trained if steps_envs}
        self._steps_left = math.inf  # until the warning that no episode has ended
        if steps_envs and not progress.episodes:
            self._steps_left = max(envs * _STEPS_OF_EACH_ENV, _STEPS_IN_ALL)
        self._reaches = [Reach(key, progress) for key in plan.settings.cost_limits]
        self._waiting = Waiting(plan.training)
        self._said: set[tuple[str, str]] = set()  # each policy and symptom

    def add(self, result: Result, iteration: Iteration, progress: Progress) -> None:
        if iteration.episodes:
            self._steps_left = math.inf
        self._steps_left -= iteration.env_steps
        if self._steps_left <= 0:
            self._steps_left = math.inf
            logger.warning(
                "No episode has ended in %s env steps, so there is no return to report or to rank checkpoints by. "
                "If the env never ends, give it a time limit: env_config.max_episode_steps for a Gymnasium id, or "
                "Gymnasium's TimeLimit wrapper.%s",
                f"{result['num_env_steps_sampled_lifetime']:,}",
                _NO_LIMITS if self._reaches else "",
            )
        if advice := self._waiting.add(iteration):
            logger.warning("%s", advice)
        for reach in list(self._reaches):
            if problem := reach.add(result, progress):
                self._reaches.remove(reach)
                logger.warning("%s", problem)
        for name, policy in self._policies.items():
            for symptom, message in policy.add(result, iteration, progress).items():
                if message and (name, symptom) not in self._said:
                    self._said.add((name, symptom))
                    prefix = f"Policy {name!r}: " if len(self._policies) > 1 else ""
                    logger.warning("%s%s", prefix, message)
