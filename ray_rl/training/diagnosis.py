"""Warnings for a run that goes on for long without learning. Each is given once, and names a remedy."""

import logging
import math
from collections import Counter

from ray_rl.core import Result
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.action_spaces import NestedActions
from ray_rl.modules.spaces.actions import Actions, BoxActions
from ray_rl.modules.spaces.masks import choices_of
from ray_rl.pipeline.iteration import Iteration, Progress
from ray_rl.training.plan import Plan
from ray_rl.training.results import returns_of

logger = logging.getLogger(__name__)

_PATIENCE = 5  # iterations in a row
_SATURATED = 0.85  # the mean size of actions in [-1, 1]. Uniform ones have 0.5, and ones that are stuck but noisy 0.9
_ENTROPY_LEFT = 0.03  # the share of the most that choices can have, or a Gaussian's standard deviation
_IMPROVED = 0.25  # by this share of the range of the first returns
_STEPS_OF_EACH_ENV = 2000  # within which an episode should have ended
_STEPS_IN_ALL = 10_000  # the least that is waited for one
_SATURATION = (
    "The actions of %r are saturated at their bounds, where it cannot learn, and its return has not improved. Try a "
    "lower lr (or actor_lr), observation_filter: MeanStdFilter, or smaller rewards."
)
_COLLAPSE = (
    "The entropy of %r has collapsed before its return improved, so it has stopped exploring. Try entropy_coeff: 0.01, "
    "a lower lr, or observation_filter: MeanStdFilter."
)


class Diagnosis:
    """A policy that has learned may rightly be certain, or keep to its bounds. So those symptoms count only in a run
    that started from scratch, and only until its return has improved.
    """

    def __init__(self, plan: Plan, progress: Progress) -> None:
        steps_envs = plan.pipeline.source.steps_envs
        fresh = []
        if steps_envs and not plan.settings.self_play:  # otherwise there is no return that should rise
            fresh = [name for name in plan.training.trained if not plan.policies[name].start]
        self._watched = {name: plan.policies[name].module_spec for name in fresh}
        self._steps_left = math.inf  # until the warning that no episode has ended
        if steps_envs and not progress.episodes:
            envs = plan.training.num_envs * max(plan.settings.num_env_runners, 1)
            self._steps_left = max(envs * _STEPS_OF_EACH_ENV, _STEPS_IN_ALL)
        self._first_returns: dict[str, list[float]] = {name: [] for name in fresh}
        self._streaks: Counter[tuple[str, str]] = Counter()
        self._said: set[tuple[str, str]] = set()

    def add(self, result: Result, iteration: Iteration) -> None:
        if iteration.episodes:
            self._steps_left = math.inf
        self._steps_left -= iteration.env_steps
        if self._steps_left <= 0:
            self._steps_left = math.inf
            logger.warning(
                "No episode has ended in %s env steps, so there is no return to report or to rank checkpoints by. "
                "If the env never ends, give it a time limit: env_config.max_episode_steps for a Gymnasium id, or "
                "Gymnasium's TimeLimit wrapper.",
                f"{result['num_env_steps_sampled_lifetime']:,}",
            )
        for name, module_spec in list(self._watched.items()):
            returns = returns_of(name, iteration.episodes)
            first = self._first_returns[name]
            if len(first) < 2:  # with long episodes, they come over several iterations
                first += returns
                if first:
                    continue
            elif returns and _has_improved(first, result["env_runners"]["module_episode_returns_mean"][name]):
                del self._watched[name]
                continue
            sizes = iteration.action_sizes.get(name, [0.0])
            entropy = result["learners"][name].get("entropy", math.nan)
            self._note(name, _SATURATION, sum(sizes) / len(sizes) > _SATURATED)
            self._note(name, _COLLAPSE, entropy < _least_entropy(module_spec))

    def _note(self, policy: str, message: str, present: bool) -> None:
        key = policy, message
        self._streaks[key] = self._streaks[key] + 1 if present else 0
        if self._streaks[key] >= _PATIENCE and key not in self._said:
            self._said.add(key)
            logger.warning(message, policy)


def _has_improved(first: list[float], mean: float) -> bool:
    return mean > sum(first) / len(first) + _IMPROVED * (max(first) - min(first))


def _least_entropy(module_spec: ModuleSpec) -> float:
    if module_spec.action_mask or not module_spec.heads.on_policy:  # a mask may leave it no choice
        return -math.inf
    return _collapsed_entropy(module_spec.actions)


def _collapsed_entropy(actions: Actions) -> float:
    if isinstance(actions, NestedActions):
        return sum(map(_collapsed_entropy, actions.parts.values()))
    width = actions.feature_size
    if isinstance(actions, BoxActions):
        return width * math.log(_ENTROPY_LEFT * math.sqrt(2 * math.pi * math.e))
    return _ENTROPY_LEFT * sum(map(math.log, choices_of(actions.space) or [2] * width))
