"""Validates a user's mapping as settings, and gives a clear error for each of its problems."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from ray_rl.config import other_libraries
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.needs import idle_switches, unmet
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.sweeps import without
from ray_rl.config.syntax import DECIMAL_COMMA
from ray_rl.config.values import Section, comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.core.spelling import intended
from ray_rl.rllib.settings.aliases import ALIASES
from ray_rl.rllib.settings.translation import canonical

S = TypeVar("S", bound=Section)
A = TypeVar("A", bound=Settings)

_SECTIONS: dict[str, type[Section]] = {
    "model": ModelSettings,
    "multiagent": MultiAgentSettings,
    "self_play": SelfPlaySettings,
}
_MEANT = re.compile(r"(?:Did you mean|Here it is) '(?:model\.)?(\w+)'")
_FEW_NAMES = 8  # An error lists the settings of a section that has no more.
_SWITCHES = {
    "use_huber": ("huber_threshold",),
    "noisy": ("sigma0",),
    "smooth_target_policy": ("target_noise", "target_noise_clip"),
}


def parse(config: Mapping[str, Any], schema: type[A], earlier: Sequence[ConfigError] = ()) -> A:
    """`config`, already under the current names, as an instance of the algorithm's settings.

    Its problems are raised together, after any that were found `earlier`.
    """
    settings, problems = parse_the_rest(config, schema, earlier)
    if problems or settings is None:
        raise ConfigError.of(problems)
    return settings


def parse_the_rest(
    config: Mapping[str, Any], schema: type[A], earlier: Sequence[ConfigError] = ()
) -> tuple[A | None, list[ConfigError]]:
    """The settings without those that are wrong, if they can be made, and all the problems."""
    settings, problems = _valid_part(config, schema, "", earlier)
    if settings:
        idle = list(unmet(settings, settings))
        problems += _unexplained(idle, problems)
        settings = _with_defaults(settings, [problem.setting for problem in idle])
        problems += _unexplained(_conflicts(settings), problems)
    return settings, problems


def _with_defaults(settings: A, names: Sequence[str | None]) -> A:
    defaults = {}
    for name, field in type(settings).model_fields.items():
        if name in names:
            defaults[name] = field.get_default(call_default_factory=True)
    return settings.model_copy(update=defaults)


def _conflicts(settings: Settings) -> Iterator[ConfigError]:
    for switch, names in _SWITCHES.items():
        if not getattr(settings, switch, True) and switch not in settings.model_fields_set:
            yield from (
                ConfigError(f"{name} would have no effect without {switch}.", name) for name in settings.given(*names)
            )
    if settings.self_play and (settings.given("multiagent") or "multiagent" in settings.evaluation_config):
        yield ConfigError("self_play chooses the policies and their seats, so leave out multiagent.", "multiagent")
    if settings.self_play and settings.given("evaluation_duration_unit"):
        name = "evaluation_duration_unit"
        yield ConfigError(f"{name} must be episodes with self_play, which plays every seat equally often.", name)
    if not settings.explore:
        yield ConfigError("explore cannot be false for training. Evaluation does not explore by default.", "explore")
    if not settings.use_memory:
        yield ConfigError("use_memory cannot be false for training. Put it in evaluation_config.", "use_memory")
    evaluates_in_actors = settings.evaluation_interval and settings.evaluation_num_env_runners
    if settings.evaluation_parallel_to_training and not evaluates_in_actors:
        name = "evaluation_parallel_to_training"
        yield ConfigError(f"{name} needs an evaluation_interval and evaluation_num_env_runners of 1 or more.", name)
    try:
        _check_recording(settings, evaluation_settings(settings))
    except ConfigError as error:
        yield from error.problems


def idle_in(schema: type[Settings], inherited: dict[str, Any], changes: Mapping[str, Any]) -> set[str]:
    idle = idle_switches(schema, inherited, changes)
    for switch, names in _SWITCHES.items():
        changed = any(name in changes and changes[name] != inherited.get(name) for name in names)
        if changed and not inherited.get(switch) and switch not in changes:
            idle.add(switch)
    return idle


def evaluation_settings(settings: Settings) -> RunnerSettings:
    """The evaluation runners' settings: those of the training runners, overridden by `evaluation_config`."""
    inherited = {name: getattr(settings, name) for name in RunnerSettings.model_fields} | {"explore": False}
    inherited["env"] = "no env" if settings.env is None else settings.env  # a run that reads a dataset may have none
    inherited["multiagent"] = settings.multiagent.as_dict()
    multiagent = settings.evaluation_config.get("multiagent")
    if isinstance(multiagent, Mapping) and multiagent.keys() - {"policy_mapping_fn"}:
        raise ConfigError("of multiagent, evaluation_config can override only policy_mapping_fn.", "evaluation_config")
    if "env" in settings.evaluation_config and settings.evaluation_config["env"] != settings.env:
        if settings.env_config and "env_config" not in settings.evaluation_config:
            raise ConfigError(
                "evaluation_config has another env, which env_config may not be meant for. Give evaluation_config an "
                "env_config too, or an empty one: {}.",
                "evaluation_config.env",
            )
        inherited["env_config"] = {}  # Its wrappers stay.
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
        if comparable(config.get(name)) and config.get("input") and config.get("evaluation_interval") is None:
            raise ConfigError(
                f"{name} would have no effect without an evaluation_interval: only evaluation plays.", name
            )
    selects = config.get("record_select", "first") not in ("first", ["first"])
    if selects and config.get("evaluation_interval") is None:
        raise ConfigError("record_select would have no effect without an evaluation_interval.", "record_select")
    self_play = config.get("self_play")
    if isinstance(self_play, Mapping) and self_play.get("opponents") and config.get("evaluation_interval") is None:
        setting = "self_play.opponents"
        raise ConfigError(f"{setting} would have no effect without an evaluation_interval.", setting)


def override(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`config` with `changes` applied. Both may use RLlib's older names."""
    return tree.merge(canonical(config), canonical(changes))


def validate(values: Mapping[str, Any], schema: type[S], prefix: str = "") -> S:
    section, problems = _valid_part(values, schema, prefix, ())
    if problems or section is None:
        raise ConfigError.of(problems)
    return section


def _valid_part(
    values: Mapping[str, Any], schema: type[S], prefix: str, earlier: Sequence[ConfigError]
) -> tuple[S | None, list[ConfigError]]:
    """Checks that span several settings run only when each is valid, so the wrong ones are left out in turn."""
    problems = list(earlier)
    while True:
        try:
            return schema.model_validate(values), problems
        except ValidationError as invalid:
            # A misspelt name comes first, because it can cause other errors, such as a missing setting.
            errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        before, named, so_far = values, set(), list(problems)
        for error in errors:
            path = error["loc"] if error["type"] == "extra_forbidden" else _setting_at(error)
            if path not in named:  # a value that fits none of several types has an error for each
                problem = [_problem(error, path, before, schema, prefix)]
                problems += _unexplained(
                    problem, problems if error["type"] == "missing" else so_far if len(error["loc"]) < len(path) else []
                )
            named.add(path)
            if error["type"] == "missing":
                values = {**values, str(path[0]): "?"}
            elif _has(values, path):
                values = without(values, path)
        if values is before:
            return None, problems


def _setting_at(error: Any) -> tuple[Any, ...]:
    """A check of several settings has no place of its own, so it counts for the one that its message starts with."""
    path = error["loc"] or (re.split(r"\W", error["msg"].removeprefix("Value error, "))[0],)
    return path[: 1 + (path[0] in (*_SECTIONS, "stop") or str(path[0]).startswith("custom_resources"))]


def _has(values: Any, path: tuple[Any, ...]) -> bool:
    return not path or (isinstance(values, Mapping) and path[0] in values and _has(values[path[0]], path[1:]))


def _unexplained(problems: Iterable[ConfigError], earlier: Sequence[ConfigError]) -> list[ConfigError]:
    """Those that do not name a setting that was misspelt or left out, and so may only follow from that."""
    names = {re.split(r"\W", each.setting or "")[-1] for each in earlier} - {""}
    names |= {name for each in earlier for name in _MEANT.findall(str(each))}
    return [problem for problem in problems if names.isdisjoint(re.findall(r"\w+", str(problem)))]


def _problem(
    error: Any, path: tuple[Any, ...], values: Mapping[str, Any], schema: type[Section], prefix: str
) -> ConfigError:
    name = prefix + ".".join(map(str, path))
    if error["type"] == "extra_forbidden":
        for_module = path[0] == "model" and values.get("rl_module")
        hint = " An rl_module's own settings go in rl_module_config." if for_module else ""
        return ConfigError(_unknown_setting_message([*map(str, path)], error["input"], schema, prefix) + hint, name)
    if error["type"] == "missing":
        example = "datasets/expert-v0" if name == "input" else "CartPole-v1"
        return ConfigError(f"the setting {name!r} is required, for example {name}={example}.")
    complaint = error["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable to")[0]
    if error["type"] == "model_type":
        complaint = "should be a mapping"
    value = shown(error["input"], *error["loc"])
    given = f", not {value!r}" if complaint.startswith("should") else ""
    subject = name if error["loc"] else prefix.rstrip(".")
    return ConfigError(f"{subject} {complaint}{given}{_typo_hint(value, complaint)}.".lstrip(), name)


def _typo_hint(value: Any, complaint: str) -> str:
    if isinstance(value, str) and "list" in complaint:
        return f": write [{value}]"
    if isinstance(value, str) and value == "None":
        return ": write null for none"
    if isinstance(value, bool) and re.search("string|'|an id", complaint):
        return ": put yes, no, on or off in quotes to have it read as text"
    return f": {DECIMAL_COMMA}" if re.search(r"(?:^|')[-+]?\d+(,\d+)+(?:$|')", str(value)) else ""


def _unknown_setting_message(path: list[str], value: Any, schema: type[Section], prefix: str) -> str:
    name = path[-1]
    section = _SECTIONS.get(path[0], schema) if len(path) > 1 else schema
    known = section.names()
    outer, dot, inner = name.partition(".")
    if dot and outer in known:
        return f"{name!r} has dots, which only the command line takes. Nest it: {outer}: {{{inner}: ...}}."
    if section is RunnerSettings and not suggestion(name, known):
        return f"evaluation_config cannot override {name!r}. It takes: {', '.join(known)}."
    unknown = f"unknown setting {prefix + '.'.join(path)!r}."
    is_top = len(path) == 1 and issubclass(schema, Settings)
    if is_top and isinstance(value, Mapping) and "n_timesteps" in value:
        return f"{unknown} That is the layout of the RL Zoo's files. Write env: {name}, with its settings beside it."
    if (is_top or section is ModelSettings) and (hint := other_libraries.setting_hint(name, schema.names())):
        return unknown + hint
    if hint := suggestion(name, [*known, *(ALIASES if is_top or section is RunnerSettings else ())]):
        return unknown + hint
    if is_top and (meant := intended(name, ModelSettings.names())):
        return f"{unknown} Did you mean 'model.{meant}'?"
    return f"{unknown} The known ones are {', '.join(known)}." if len(known) <= _FEW_NAMES else unknown


def _check_recording(training: Settings, evaluation: RunnerSettings) -> None:
    unread = evaluation.given("record_episodes", "record_fps", "record_select") if evaluation.record_env is None else []
    if training.record_env is None:
        unread += training.given("record_interval_s")
    if unread:
        raise ConfigError(f"{unread[0]} would have no effect without record_env.", unread[0])
    if evaluation.record_env is False and training.record_env and training.given("record_select"):
        raise ConfigError("record_select chooses among evaluation's episodes, which are not recorded.", "record_select")
    evaluates = training.evaluation_interval or "record_episodes" in training.evaluation_config
    if evaluates and evaluation.record_env and evaluation.record_episodes > training.evaluation_duration:
        raise ConfigError(
            f"record_episodes is {evaluation.record_episodes}, but an evaluation round has only "
            f"{training.evaluation_duration} episodes (evaluation_duration).",
            "record_episodes",
        )
