"""Validates a user's mapping as settings, and gives a clear error for each of its problems."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from ray_rl.config.external import external_conflicts
from ray_rl.config.needs import unmet
from ray_rl.config.problems import SECTIONS, missing_setting, unknown_setting, wrong_value
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.sweeps import Path, without
from ray_rl.config.values import Section
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

S = TypeVar("S", bound=Section)
A = TypeVar("A", bound=Settings)

STAND_IN = "?"  # takes the place of a required setting that is missing, so that the others can be checked
_MEANT = re.compile(r"(?:Did you mean|Here it is) '(?:model\.)?(\w+)'")


def parse(config: Mapping[str, Any], schema: type[A], *, aliases: Collection[str] = ()) -> A:
    """`config`, under ray_rl's own names, as an instance of the algorithm's settings. Its problems are raised together.

    `aliases` are other names, which have been translated by now. A misspelling may be one of theirs.
    """
    settings, problems = parse_the_rest(config, schema, aliases=aliases)
    if problems or settings is None:
        raise ConfigError.of(problems)
    return settings


def parse_the_rest(
    config: Mapping[str, Any], schema: type[A], earlier: Sequence[ConfigError] = (), *, aliases: Collection[str] = ()
) -> tuple[A | None, list[ConfigError]]:
    """The settings without those that are wrong, if they can be made, and all the problems, `earlier` ones first."""
    settings, problems = _valid_part(config, schema, "", earlier, aliases)
    if settings:
        idle = list(unmet(settings, settings))
        problems += _unexplained(idle, problems)
        settings = _with_defaults(settings, [problem.setting for problem in idle])
        problems += _unexplained(_conflicts(settings, aliases), problems)
    return settings, problems


def _with_defaults(settings: A, names: Sequence[str | None]) -> A:
    defaults = {name: settings.default_of(name) for name in type(settings).model_fields if name in names}
    return settings.model_copy(update=defaults)


def _conflicts(settings: Settings, aliases: Collection[str]) -> Iterator[ConfigError]:
    if settings.external_env:
        yield from external_conflicts(settings)
    elif settings.env is None and type(settings).model_fields["env"].is_required():
        yield ConfigError(str(missing_setting("env")), "env")
    if settings.self_play and (settings.given("multiagent") or "multiagent" in settings.evaluation_config):
        yield ConfigError("self_play chooses the policies and their seats, so leave out multiagent.", "multiagent")
    if settings.self_play and settings.given("evaluation_duration_unit"):
        name = "evaluation_duration_unit"
        yield ConfigError(f"{name} must be episodes with self_play, which plays every seat equally often.", name)
    if settings.evaluation_scenarios:
        yield from _scenario_conflicts(settings, len(settings.evaluation_scenarios))
    for key in settings.cost_limits:
        if (reduction := settings.info_metrics.get(key, "sum")) != "sum":
            yield ConfigError(
                f"info_metrics takes the {reduction} of {key!r} and constraints its sum, but results have one "
                f"env_runners/{key}_mean. Leave it out of info_metrics, or give it a second key in the env's info.",
                f"info_metrics.{key}",
            )
    if not settings.explore:
        yield ConfigError("explore cannot be false for training. Evaluation does not explore by default.", "explore")
    if not settings.use_memory:
        yield ConfigError("use_memory cannot be false for training. Put it in evaluation_config.", "use_memory")
    try:
        evaluation = evaluation_settings(settings, aliases)
    except ConfigError as error:
        yield from error.problems
    else:
        yield from unmet(evaluation, settings)
        yield from _recording_conflicts(settings, evaluation)


def _scenario_conflicts(settings: Settings, listed: int) -> Iterator[ConfigError]:
    advice = "A round plays each of them once, so leave out one of the two settings."
    if settings.evaluation_duration_unit == "timesteps":
        name = "evaluation_duration_unit"
        yield ConfigError(f"{name} cannot be timesteps with evaluation_scenarios. {advice}", name)
    elif settings.evaluation_duration != listed:
        name = "evaluation_duration"
        problem = f"{name} is {settings.evaluation_duration}, but evaluation_scenarios lists {listed}."
        yield ConfigError(f"{problem} {advice}", name)


def _recording_conflicts(training: Settings, evaluation: RunnerSettings) -> Iterator[ConfigError]:
    if evaluation.record_env is False and training.record_env and training.given("record_select"):
        yield ConfigError("record_select chooses among evaluation's episodes, which are not recorded.", "record_select")
    evaluates = training.evaluation_interval or "record_episodes" in training.evaluation_config
    if evaluates and evaluation.record_env and evaluation.record_episodes > training.evaluation_duration:
        yield ConfigError(
            f"record_episodes is {evaluation.record_episodes}, but an evaluation round has only "
            f"{training.evaluation_duration} episodes (evaluation_duration).",
            "record_episodes",
        )


def evaluation_settings(settings: Settings, aliases: Collection[str] = ()) -> RunnerSettings:
    """The evaluation runners' settings: those of the training runners, overridden by `evaluation_config`."""
    inherited = {name: getattr(settings, name) for name in RunnerSettings.model_fields}
    inherited["explore"] = False
    if settings.env is None:  # with external_env or a dataset
        inherited["env"] = "no env"
    if settings.evaluation_config.get("env", "") is None:
        raise ConfigError("evaluation_config.env cannot be null. Leave it out.", "evaluation_config.env")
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
    return validate(tree.merge(inherited, settings.evaluation_config), RunnerSettings, "evaluation_config.", aliases)


def validate(values: Mapping[str, Any], schema: type[S], prefix: str = "", aliases: Collection[str] = ()) -> S:
    section, problems = _valid_part(values, schema, prefix, (), aliases)
    if problems or section is None:
        raise ConfigError.of(problems)
    return section


def _valid_part(
    values: Mapping[str, Any], schema: type[S], prefix: str, earlier: Sequence[ConfigError], aliases: Collection[str]
) -> tuple[S | None, list[ConfigError]]:
    """Checks that span several settings run only when each is valid, so the wrong ones are left out in turn."""
    problems = list(earlier)
    while True:
        try:
            return schema.model_validate(values), problems
        except ValidationError as invalid:
            errors = _by_setting(invalid)
        tried = values
        from_earlier_rounds = list(problems)
        for path, error in errors.items():
            name = prefix + ".".join(map(str, path))
            if error["type"] == "missing":
                problems += _unexplained([missing_setting(name)], problems)
                values = {**values, str(path[0]): STAND_IN}
                continue
            if error["type"] == "extra_forbidden":
                message = unknown_setting([*map(str, path)], error["input"], schema, prefix, aliases)
                if path[0] == "model" and tried.get("rl_module"):
                    message += " An rl_module's own settings go in rl_module_config."
                problems.append(ConfigError(message, name))
            elif error["loc"]:
                problems.append(wrong_value(error, name, prefix))
            else:  # a check of several settings may fail only because one has been left out
                problems += _unexplained([wrong_value(error, name, prefix)], from_earlier_rounds)
            if _has(values, path):
                values = without(values, path)
        if values is tried:
            return None, problems


def _by_setting(invalid: ValidationError) -> dict[Path, Any]:
    """The first error of each setting, since a value that fits none of several types has an error for each.

    Misspelt names come first, because they can cause other errors, such as a missing setting.
    """
    errors: dict[Path, Any] = {}
    for error in sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden"):
        errors.setdefault(_setting_at(error), error)
    return errors


def _setting_at(error: Any) -> Path:
    """A check of several settings has no place of its own, so it counts for the one that its message starts with."""
    path = error["loc"]
    if error["type"] == "extra_forbidden":
        return path
    if not path:
        return (re.split(r"\W", error["msg"].removeprefix("Value error, "))[0],)
    has_settings_in_it = path[0] in (*SECTIONS, "stop", "constraints") or str(path[0]).startswith("custom_resources")
    return path[:2] if has_settings_in_it else path[:1]


def _has(values: Any, path: Path) -> bool:
    for key in path:
        if not (isinstance(values, Mapping) and key in values):
            return False
        values = values[key]
    return True


def _unexplained(problems: Iterable[ConfigError], earlier: Sequence[ConfigError]) -> list[ConfigError]:
    """Those that do not name a setting that was misspelt or left out, and so may only follow from that."""
    names = set()
    for problem in earlier:
        names.add(re.split(r"\W", problem.setting or "")[-1])
        names.update(_MEANT.findall(str(problem)))
    return [problem for problem in problems if names.isdisjoint(re.findall(r"\w+", str(problem)))]
