"""Validates a user's mapping as settings, and turns the first problem into one clear error."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from ray_rl.config.formats import DECIMAL_COMMA
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.rllib.aliases import canonical
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.values import Section, comparable
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, suggestion

S = TypeVar("S", bound=Section)
A = TypeVar("A", bound=Settings)

_SECTIONS: dict[str, type[Section]] = {"model": ModelSettings, "multiagent": MultiAgentSettings}
# Each switch, and the settings that are read only while it is on. They are refused if it is off only by default.
_SWITCHES = {
    "num_learners": ("num_cpus_per_learner", "custom_resources_per_learner"),
    "use_huber": ("huber_threshold",),
    "noisy": ("sigma0",),
    "smooth_target_policy": ("target_noise", "target_noise_clip"),
    "prioritized_replay": (
        *(f"prioritized_replay_{name}" for name in ("alpha", "beta", "beta_annealing_timesteps", "eps")),
        "final_prioritized_replay_beta",
    ),
}


def parse(config: Mapping[str, Any], schema: type[A]) -> A:
    """`config`, already under the current names, as an instance of the algorithm's settings."""
    settings = validate(config, schema)
    own_module = settings.rl_module is not None
    if unread := settings.model.without_effect(own_module=own_module):
        cause = (
            "rl_module replaces the built-in model" if own_module else "the model is not recurrent (use_lstm or core)"
        )
        raise ConfigError(f"model.{unread[0]} would have no effect: {cause}.", f"model.{unread[0]}")
    if settings.rl_module_config and not own_module:
        raise ConfigError("rl_module_config is given, but no rl_module.", "rl_module_config")
    for switch, names in _SWITCHES.items():
        if not getattr(settings, switch, True) and switch not in settings.model_fields_set:
            for name in settings.given(*names):
                raise ConfigError(f"{name} would have no effect without {switch}.", name)
    if not settings.explore:
        raise ConfigError("explore cannot be false for training. Evaluation does not explore by default.", "explore")
    evaluates_in_actors = settings.evaluation_interval and settings.evaluation_num_env_runners
    if settings.evaluation_parallel_to_training and not evaluates_in_actors:
        name = "evaluation_parallel_to_training"
        raise ConfigError(f"{name} needs an evaluation_interval and evaluation_num_env_runners of 1 or more.", name)
    _check_recording(settings, evaluation_settings(settings))
    return settings


def inheritable(inherited: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`inherited` without any switch that is off and that `changes` depends on, so `parse` refuses that change."""
    kept = dict(inherited)
    for switch, names in _SWITCHES.items():
        if not kept.get(switch) and any(name in changes and changes[name] != kept.get(name) for name in names):
            kept.pop(switch, None)
    return kept


def evaluation_settings(settings: Settings) -> RunnerSettings:
    """The evaluation runners' settings: those of the training runners, overridden by `evaluation_config`."""
    inherited = {name: getattr(settings, name) for name in RunnerSettings.model_fields} | {"explore": False}
    inherited["multiagent"] = settings.multiagent.as_dict()
    multiagent = settings.evaluation_config.get("multiagent")
    if isinstance(multiagent, Mapping) and multiagent.keys() - {"policy_mapping_fn"}:
        raise ConfigError("of multiagent, evaluation_config can override only policy_mapping_fn.", "evaluation_config")
    if "env" in settings.evaluation_config and settings.evaluation_config["env"] != settings.env:
        inherited["env_config"] = {}  # The inherited one was written for the training env. Its wrappers stay.
    if "custom_resources_per_env_runner" in settings.evaluation_config:
        inherited["custom_resources_per_env_runner"] = {}  # Replace them: merged, they would need a node with both.
    return validate(tree.merge(inherited, settings.evaluation_config), RunnerSettings, "evaluation_config.")


def refuse_unscheduled_evaluation(config: Mapping[str, Any]) -> None:
    """For the CLI and Tune, where nobody can call `evaluate()`. An interval of 0 turns evaluation off on purpose."""
    pool = config.get("evaluation_config") or {}
    for name in ("record_env", "render_env"):
        if comparable(pool.get(name)) and config.get("evaluation_interval") is None:
            setting = f"evaluation_config.{name}"
            raise ConfigError(f"{setting} would have no effect without an evaluation_interval.", setting)


def override(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with `changes` applied. Both may use RLlib's older names."""
    return tree.merge(canonical(config), canonical(changes))


def validate(values: Mapping[str, Any], schema: type[S], prefix: str = "") -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as invalid:
        # Report a misspelt name first, because it can cause other errors, such as a missing setting.
        problem = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        for_module = path[0] == "model" and values.get("rl_module")
        hint = " An rl_module's own settings go in rl_module_config." if for_module else ""
        raise ConfigError(_unknown_setting_message(path, schema, prefix) + hint, prefix + ".".join(path))
    nested = bool(path) and (path[0] in (*_SECTIONS, "stop") or path[0].startswith("custom_resources"))
    name = (prefix + ".".join(path[: 1 + nested])).rstrip(".")
    if problem["type"] == "missing":
        raise ConfigError(f"the setting {name!r} is required, for example {name}=CartPole-v1.")
    complaint = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable to")[0]
    if problem["type"] == "model_type":
        complaint = "should be a mapping"
    given = f", not {problem['input']!r}" if complaint.startswith("should") else ""
    raise ConfigError(f"{name} {complaint}{given}{_typo_hint(problem['input'], complaint)}.".lstrip(), name or None)


def _typo_hint(value: Any, complaint: str) -> str:
    if isinstance(value, str) and "list" in complaint:
        return f": write [{value}]"
    if isinstance(value, str) and value == "None":
        return ": write null for none"
    return f": {DECIMAL_COMMA}" if re.search(r"(?:^|')[-+]?\d+(,\d+)+(?:$|')", str(value)) else ""


def _unknown_setting_message(path: list[str], schema: type[Section], prefix: str) -> str:
    name = path[-1]
    section = _SECTIONS.get(path[0], schema) if len(path) > 1 else schema
    known = section.names()
    outer, dot, inner = name.partition(".")
    if dot and outer in known:
        return f"{name!r} has dots, which only the command line takes. Nest it: {outer}: {{{inner}: ...}}."
    if section is RunnerSettings and not suggestion(name, known):
        return f"evaluation_config cannot override {name!r}. It takes: {', '.join(known)}."
    hint = suggestion(name, known)
    if section is not ModelSettings and name in ModelSettings.model_fields:
        hint = f" Did you mean 'model.{name}'?"
    return f"unknown setting {prefix + '.'.join(path)!r}.{hint}"


def _check_recording(training: Settings, evaluation: RunnerSettings) -> None:
    unread = evaluation.given("record_episodes", "record_fps") if evaluation.record_env is None else []
    if training.record_env is None:
        unread += training.given("record_interval_s")
    if unread:
        raise ConfigError(f"{unread[0]} would have no effect without record_env.", unread[0])
    evaluates = training.evaluation_interval or "record_episodes" in training.evaluation_config
    if evaluates and evaluation.record_env and evaluation.record_episodes > training.evaluation_duration:
        raise ConfigError(
            f"record_episodes is {evaluation.record_episodes}, but an evaluation round has only "
            f"{training.evaluation_duration} episodes (evaluation_duration).",
            "record_episodes",
        )
