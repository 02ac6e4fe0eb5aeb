"""What a search tunes: the user's settings, the dimensions that vary, and the settings of each run that it makes."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from optuna.distributions import IntDistribution

from ray_rl.algorithms import find_algorithm
from ray_rl.cluster import private
from ray_rl.config import stored
from ray_rl.config.algorithm import OnPolicySettings
from ray_rl.config.external import refuse_trials
from ray_rl.config.needs import unmet
from ray_rl.config.plain import plain
from ray_rl.config.settings import Settings
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.evaluation.scenarios import Purpose
from ray_rl.pipeline.iteration import Progress
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.unscheduled import refuse_unscheduled_evaluation
from ray_rl.search.dimension import Dimension, Params
from ray_rl.search.scorer import Scorer
from ray_rl.search.table import table_of
from ray_rl.search.written import Written
from ray_rl.training.plan import make_plan
from ray_rl.training.plan.no_effect import facts_of
from ray_rl.training.plan.used import values_used
from ray_rl.training.resources import RunResources
from ray_rl.training.stop import StopCondition, blank_result

logger = logging.getLogger(__name__)

_ACTOR_COUNTS = ("num_env_runners", "evaluation_num_env_runners", "num_learners", "num_replay_buffer_shards")
# Trials that differed in one of these, or in a setting whose name begins so, could not be compared or placed alike.
_SAME_IN_ALL = (
    *("algorithm", "framework", "env", "horizon", "input", "validation_", "evaluation_", "info_metrics", "baselines"),
    *("self_play.opponents", "checkpoint_score_", "constraints", "stop", "seed", "run_dir", "local_mode"),
    *("num_cpus", "num_gpus", "custom_resources", *_ACTOR_COUNTS),
)
_IN_THE_HELD_OUT_LOSS = ("beta", "gamma", "lambda", "advantage_scale", "vf_loss_coeff")
_CONFIRMING_EPISODES = 30


class Subject:
    """Making one checks all that can be checked without Ray."""

    def __init__(self, written: Written) -> None:
        self._written = written
        self._check_written_values()
        translation = written.translation({})
        refuse_trials(translation.settings)
        self._implied = _evaluation_turned_off(translation.accepted())
        self.defaults = translation.settings | self._implied
        self._fixed = translation.names() - translation.implied
        plain(self.defaults)  # so that best.yaml can be written in the end
        self.plan = make_plan(read_settings(self.defaults), private.registered_env)
        StopCondition(self.plan, Progress(), blank_result(self.plan, Progress()))  # which refuses unknown keys
        self.scorer = Scorer.of(self.plan)
        self.dimensions = written.dimensions or list(self._from_the_table())
        for dimension in written.dimensions:
            self._refuse_unfair(dimension.name)
            self._refuse_idle(dimension)
        if not self.dimensions:
            raise ConfigError(
                "there is nothing to search, since the settings fix all that the algorithm's search space has. Leave "
                "some out, or write a space of your own, as in lr: {loguniform: [0.0001, 0.01]}."
            )
        for notice in self.plan.notices:
            logger.warning("%s", notice)

    def described(self) -> dict[str, Any]:
        """What a resume must have the same, as JSON and without secrets."""
        settings = {name: value for name, value in self.defaults.items() if name != "run_dir"}
        space = {each.name: list(each.values) or str(each.distribution) for each in self.dimensions}
        return stored.to_json(settings | {"the search space": space})

    def choices(self, params: Params) -> dict[str, Any]:
        """The settings that a trial changes, by dotted name."""
        return {each.name: each.value(params[each.name]) for each in self.dimensions if each.name in params}

    def settings(self, params: Params) -> dict[str, Any]:
        """The user's settings with a trial's. Raises `ConfigError` if a run would refuse them."""
        choices = self.choices(params)
        if self._written.dimensions:
            settings = self._written.translation(choices).settings | self._implied
            self._check_needs(settings)
            return settings
        return self._with(choices)

    def for_a_trial(self, params: Params, seed: int) -> dict[str, Any]:
        """No trial's own best checkpoint is asked for, so it spends no time on confirming one."""
        return self._placed(params) | {"seed": seed, "confirm_best": False}

    def for_confirming(self, params: Params, seed: int, number: int) -> dict[str, Any]:
        """With a new seed, and scenarios that no trial has played. Listed ones keep their options."""
        settings = self._placed(params)
        settings["seed"] = seed + 1 + number
        if "seed" in self.plan.settings.evaluation_config:
            settings["evaluation_config"] = settings["evaluation_config"] | {"seed": settings["seed"]}
        scenarios = self.plan.evaluation.scenarios
        if scenarios.listed:
            fresh = replace(scenarios, seed=settings["seed"]).fresh(Purpose.CONFIRMING)
            drawn = [fresh[place] for place in range(len(scenarios.listed))]
            settings["evaluation_scenarios"] = [{"seed": each.seed, "options": each.options} for each in drawn]
        return settings

    @property
    def confirming_episodes(self) -> int | None:
        """None is for as many as the user's settings give a round."""
        given = self._fixed & {"evaluation_duration", "evaluation_duration_unit", "evaluation_scenarios"}
        return None if given else _CONFIRMING_EPISODES

    def _placed(self, params: Params) -> dict[str, Any]:
        """Unless the user asks for actors, a run's runners take turns in its own process, and it needs one core."""
        settings = self.settings(params)
        if not self.plan.settings.evaluation_interval and self.plan.settings.has_env:
            settings["evaluation_num_env_runners"] = 0  # a trial reserves nothing for a pool that starts on request
        if not self._asks_for_actors():
            settings["local_mode"] = True
        return settings

    def _asks_for_actors(self) -> bool:
        settings = self.plan.settings
        if "local_mode" in self._fixed:
            return not settings.local_mode
        pools = RunResources.of(settings).running(settings)
        if any(pool.count and (pool.gpus or pool.resources) for pool in pools):
            return True
        return any(getattr(settings, name) for name in _ACTOR_COUNTS if name in self._fixed)

    def _with(self, choices: Mapping[str, Any]) -> dict[str, Any]:
        changes = tree.unflatten({name.replace(".", "/"): value for name, value in choices.items()})
        settings = tree.merge(self.defaults, changes)
        self._check_needs(settings)
        return settings

    def _check_needs(self, values: Mapping[str, Any]) -> None:
        """As a plan does, from what the defaults' plan has found out, so that no env is made again."""
        settings = read_settings(values)
        differing = [name for name in type(settings).model_fields if _differs(settings, self.plan.settings, name)]
        for name in self.plan.training.trained:
            policy = self.plan.policies[name]
            own = policy.settings.model_copy(update={field: getattr(settings, field) for field in differing})
            if problems := list(unmet(own, replace(facts_of(policy), settings=own))):
                raise ConfigError.of(problems)

    def _check_written_values(self) -> None:
        """Each choice and each end of a range, beside the first value of every other dimension."""
        firsts = {each.name: each.value(each.extremes()[0]) for each in self._written.dimensions}
        for dimension in self._written.dimensions:
            for param in dimension.extremes():
                plain(self._written.translation(firsts | {dimension.name: dimension.value(param)}).settings)

    def _refuse_idle(self, dimension: Dimension) -> None:
        firsts = {each.name: each.extremes()[0] for each in self._written.dimensions}
        for param in dimension.extremes():
            self.settings(firsts | {dimension.name: param})

    def _refuse_unfair(self, name: str) -> None:
        if reason := self._why_unfair(name):
            raise ConfigError(f"{name} cannot be searched, since {reason}.", name)

    def _why_unfair(self, name: str) -> str | None:
        settings = self.plan.settings
        if name.startswith("env_config."):
            held = tree.flatten(settings.evaluation_config.get("env_config") or {})
            option = name.removeprefix("env_config.").replace(".", "/")
            if self.scorer.plays and any(f"{each}/".startswith(f"{option}/") for each in held):
                return None
            return "trials would be scored on different tasks. Give it one value in evaluation_config.env_config"
        if name.startswith(_SAME_IN_ALL):
            return "all trials of a search must have the same. To compare its values, use ray-rl train"
        if name in _IN_THE_HELD_OUT_LOSS and self.scorer.by_held_out_loss:
            return "it changes the held-out loss that scores trials. Give an env to score them on"
        counts_batches = isinstance(settings, OnPolicySettings) and "training_iteration" in settings.stop
        if name == "train_batch_size" and counts_batches:
            return "a larger batch would get more steps before stop.training_iteration. Stop at a number of steps"
        return None

    def _from_the_table(self) -> Iterator[Dimension]:
        in_use = self.plan.settings.as_dict() | values_used(self.plan)
        for name, values in table_of(type(self.plan.settings)).items():
            if self._is_fixed(name) or self._why_unfair(name):
                continue
            others = [value for value in values if value != in_use.get(name) and self._is_accepted(name, value)]
            if others:
                yield Dimension(name, IntDistribution(0, len(others) - 1), others, optional=True)

    def _is_fixed(self, name: str) -> bool:
        """By the user, for the run or for every policy, or by the checkpoint that a policy starts from."""
        if name in self._fixed:
            return True
        settings = self.plan.settings
        trained = self.plan.training.trained
        is_initial = name.startswith("model.") or name in find_algorithm(settings.algorithm).initial_settings
        if is_initial and any(self.plan.policies[policy].start for policy in trained):
            return True
        entries = [settings.policy_entries.get(policy, {}) for policy in trained]
        if name.startswith("model."):
            return any(entry.keys() & {"model", "rl_module"} for entry in entries) or bool(settings.model.tokenizer)
        return all(name in entry for entry in entries)

    def _is_accepted(self, name: str, value: Any) -> bool:
        try:
            self._with({name: value})
        except ConfigError:
            return False
        return True


def _evaluation_turned_off(settings: dict[str, Any]) -> dict[str, Any]:
    """A search plays the scenarios and opponents on request. To take them, `ray-rl train` needs an interval of 0."""
    refuse_unscheduled_evaluation(settings | {"evaluation_scenarios": None, "self_play": None})
    try:
        refuse_unscheduled_evaluation(settings)
    except ConfigError:
        return {"evaluation_interval": 0}
    return {}


def _differs(first: Settings, second: Settings, name: str) -> bool:
    return name != "seed" and getattr(first, name) != getattr(second, name)
