"""When a run ends: the `stop` setting, and `done` from a callback."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from ray_rl.config.offline import DatasetSettings
from ray_rl.config.other_libraries import result_key_hint
from ray_rl.config.settings import Settings
from ray_rl.core import Metrics, Result, tree
from ray_rl.core.costs import Costs, costs_in, costs_in_words, excess
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import SUCCESS
from ray_rl.core.spelling import intended
from ray_rl.core.timers import TimeSpent
from ray_rl.pipeline.choice import Pipeline
from ray_rl.pipeline.iteration import Progress
from ray_rl.rllib.synonyms import Synonyms, with_synonyms
from ray_rl.training.evaluation.schedule import blank_round
from ray_rl.training.plan import Plan
from ray_rl.training.plan.no_effect import COUNTERS_GO_ON
from ray_rl.training.resources import RunResources
from ray_rl.training.results import add_timers, training_result
from ray_rl.training.score import EVALUATION
from ray_rl.training.task import episodes_needed, rests_on_episodes

logger = logging.getLogger(__name__)

STEPS = "num_env_steps_sampled_lifetime"

_RETURN = "/episode_return_mean"
_SUCCESS_RATE = "/success_rate"  # it is beside each mean return, once the env has shown that it has one
_INFO_MEAN = re.compile(r"(?:(?:evaluation/)?env_runners|evaluation/baselines/[^/]+)/([^/]+)_mean")


def blank_result(
    plan: Plan, progress: Progress, learners: dict[str, Metrics] | None = None, restarts: dict[str, int] | None = None
) -> Result:
    """A result with the run's counters, and NaN for whatever only an iteration can measure."""
    if not learners:
        specs = {name: plan.learner.policies[name] for name in plan.training.trained}
        learners = {name: spec.blank_metrics(spec.assemble(), 0) for name, spec in specs.items()}
    iteration = plan.pipeline.blank_iteration(learners, progress.env_steps)
    result = training_result(progress, iteration, plan.training.policies, 0, plan.settings)
    add_timers(result, TimeSpent().timers(0.0), dict.fromkeys(RunResources._fields, 0) | (restarts or {}))
    if plan.settings.evaluation_interval:
        result["evaluation"] = blank_round(plan.evaluation, plan.settings, plan.baselines)
    if plan.settings.self_play:
        result["self_play"] = {"pool_size": 0, "elo": math.nan}
    synonyms = Synonyms({}, progress.iteration, progress.time_total_s, multi_agent=plan.multi_agent)
    return with_synonyms(result, synonyms.of_result(result))


class StopCondition:
    """Refuses a key that no result will have. `blank` has the keys of a result, before callbacks add to it."""

    def __init__(self, plan: Plan, progress: Progress, blank: Result) -> None:
        self._settings = plan.settings
        self._default = _default_limits(plan)
        self.limits: Mapping[str, float] = plan.settings.stop
        self._episodes_needed = episodes_needed(plan, progress)
        self._has_callbacks = bool(plan.training.callbacks)
        self._checked = False
        self._warned = False
        self._held_back: set[str] = set()  # the keys that were reached while a limit was broken
        self.reason: str | None = None
        problems = list(_unusable_score(self._settings))
        if not self._has_callbacks:
            problems += self._unknown_keys(blank)
        if problems:
            raise ConfigError.of(problems)

    def allow_default(self, allowed: bool) -> None:
        """The algorithm's own length takes the place of a missing `stop`, unless the caller decides when to end."""
        self.limits = self._settings.stop or (self._default if allowed else {})

    def check_keys_once(self, result: Any) -> None:
        """Callbacks may add result keys, and the env may give no success rate. The first episodes show that."""
        if self._checked or not result["env_runners"]["num_episodes"]:
            return
        self._checked = True
        if self._has_callbacks:
            for problem in self._unknown_keys(result):
                logger.warning("%s It counts only if the callbacks give it later.", problem)
        values = tree.flatten(result)
        for key in (*self._settings.stop, self._settings.checkpoint_score_attribute or ""):
            if key.endswith(_SUCCESS_RATE) and key not in values and not _why_unknown(key, result):
                logger.warning("Results have no %s so far, because no episode's last info has had %r.", key, SUCCESS)

    def is_met(self, result: Result) -> bool:
        """Whether this result ends the run. `reason` then says why."""
        self.reason = "a callback set done" if result.get("done") else self._limit_reached(result)
        return self.reason is not None

    def warn_if_met(self, blank: Result) -> None:
        """Check the counters that a run starts with, and warn once if they leave it nothing to do."""
        if self.is_met(blank if blank["training_iteration"] else {}) and not self._warned:
            self._warned = True
            logger.warning("stop is met already (%s), so fit() trains nothing. %s", self.reason, COUNTERS_GO_ON)

    def _limit_reached(self, result: Result) -> str | None:
        values = tree.flatten(result)
        too_few = values.get("env_runners/num_episodes_lifetime", 0) < self._episodes_needed
        for key, limit in self.limits.items():
            value = values.get(key)  # a callback's may be None until it has one
            is_reached = isinstance(value, Real) and float(value) >= limit
            if not is_reached or (too_few and rests_on_episodes(key)):
                continue
            if key.startswith(EVALUATION) and values.get("evaluation/stale"):
                continue
            reached = f"{key} reached {limit:.10g}"
            if not self._settings.stop:
                reached += ", the default for this input, which a stop of your own replaces"
            costs = _costs_behind(key, result)
            if not excess(costs):
                return reached
            if key not in self._held_back:
                self._held_back.add(key)
                logger.warning("%s, but %s. So the run goes on.", reached, costs_in_words(costs))
        return None

    def _unknown_keys(self, result: Result) -> Iterator[ConfigError]:
        yield from unknown_stop_keys(self._settings.stop, result)
        key = self._settings.checkpoint_score_attribute
        if key and (problem := _why_unknown(key, result)):
            yield ConfigError(f"checkpoint_score_attribute: {problem}", "checkpoint_score_attribute")


def _default_limits(plan: Plan) -> dict[str, float]:
    settings = plan.settings
    if not (plan.dataset and isinstance(settings, DatasetSettings)):
        return {}
    length = settings.default_length(plan.dataset.steps)
    return {STEPS: length} if length else {}


def _costs_behind(key: str, result: Result) -> Costs:
    """Those of the episodes that this key is a score of. A counter has none, and neither has a cost's own mean."""
    if key.startswith(EVALUATION):
        means = result["evaluation"]["env_runners"]
    elif rests_on_episodes(key.replace("_max", "_mean")):
        means = result["env_runners"]
    else:
        return {}
    costs = costs_in(means)
    return {} if any(key.endswith((f"/{cost}_mean", f"/{cost}_exploring_mean")) for cost in costs) else costs


def unknown_stop_keys(keys: Iterable[str], result: Result) -> Iterator[ConfigError]:
    for key in keys:
        if problem := _why_unknown(key, result):
            yield ConfigError(f"stop: {problem}", f"stop.{key}")


def _why_unknown(key: str, result: Result) -> str | None:
    known = [name for name, value in tree.flatten(result).items() if isinstance(value, int | float)]
    known += [name.removesuffix(_RETURN) + _SUCCESS_RATE for name in known if name.endswith(_RETURN)]
    if key in known:
        return None
    off = key.startswith("evaluation/") and "evaluation" not in result
    hint = " Set evaluation_interval." if off else result_key_hint(key, known)
    if not (off or intended(key, known)) and (mean := _INFO_MEAN.fullmatch(key)):
        hint += f" If {mean[1]!r} is in the env's info, add it to info_metrics."
    return f"results have no {key!r}.{hint}"


def _unusable_score(settings: Settings) -> Iterator[ConfigError]:
    key = settings.checkpoint_score_attribute
    if key is None and settings.checkpoint_score_order == "min":
        yield ConfigError("checkpoint_score_order needs a checkpoint_score_attribute.", "checkpoint_score_order")
    if key and not Pipeline.of(settings).source.steps_envs and rests_on_episodes(key):
        yield ConfigError(
            f"checkpoint_score_attribute is {key!r}, but training plays no episodes. Begin the key with evaluation/.",
            "checkpoint_score_attribute",
        )
