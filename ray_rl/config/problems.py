"""Wording what validation found wrong with a setting: what it is, and what to write instead."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ray_rl.config import other_libraries
from ray_rl.config.curiosity import CuriositySettings
from ray_rl.config.external import ExternalEnvSettings
from ray_rl.config.hindsight import HindsightSettings
from ray_rl.config.model import ModelSettings
from ray_rl.config.multiagent import MultiAgentSettings
from ray_rl.config.self_play import SelfPlaySettings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.syntax import DECIMAL_COMMA
from ray_rl.config.values import Section, shown
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.core.spelling import intended

SECTIONS: dict[str, type[Section]] = {
    "model": ModelSettings,
    "multiagent": MultiAgentSettings,
    "self_play": SelfPlaySettings,
    "curiosity": CuriositySettings,
    "external_env": ExternalEnvSettings,
    "hindsight": HindsightSettings,
}
_SWITCHED = ("self_play", "curiosity", "external_env", "hindsight")  # `true` is such a section with its defaults
_FEW_NAMES = 8  # An error lists the settings of a section that has no more.
_NUMBER_WITH_COMMAS = re.compile(r"(?:^|')[-+]?\d+(,\d+)+(?:$|')")


def missing_setting(name: str) -> ConfigError:
    example = "datasets/expert-v0" if name == "input" else "CartPole-v1"
    return ConfigError(f"the setting {name!r} is required, for example {name}={example}.")


def wrong_value(error: Any, name: str, prefix: str) -> ConfigError:
    """`error` is one of pydantic's. `name` begins with the `prefix` of its section."""
    if error["type"] == "model_type" and name in _SWITCHED:
        complaint = f"should be true, false or a mapping of {', '.join(SECTIONS[name].model_fields)}"
    elif error["type"] == "model_type":
        complaint = "should be a mapping"
    else:
        complaint = error["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable to")[0]
    value = shown(error["input"], *error["loc"])
    given = f", not {value!r}" if complaint.startswith("should") else ""
    subject = name if error["loc"] else prefix.rstrip(".")
    return ConfigError(f"{subject} {complaint}{given}{_typo_hint(value, complaint)}.".lstrip(), name)


def _typo_hint(value: Any, complaint: str) -> str:
    if isinstance(value, str) and "list" in complaint:
        return f": write [{value}]"
    if isinstance(value, str) and value == "None":
        return ": write null for none"
    if isinstance(value, bool) and re.search("string| '|an id", complaint):
        return ": put yes, no, on or off in quotes to have it read as text"
    if _NUMBER_WITH_COMMAS.search(str(value)):
        return f": {DECIMAL_COMMA}"
    return ""


def unknown_setting(path: list[str], value: Any, schema: type[Section], prefix: str, aliases: Collection[str]) -> str:
    """`aliases` are further names that the user may have meant."""
    name = path[-1]
    section = SECTIONS.get(path[0], schema) if len(path) > 1 else schema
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
    candidates = list(known)
    if is_top or section is RunnerSettings:
        candidates += aliases
    if hint := suggestion(name, candidates):
        return unknown + hint
    if is_top and (meant := intended(name, ModelSettings.names())):
        return f"{unknown} Did you mean 'model.{meant}'?"
    if len(known) <= _FEW_NAMES:
        return f"{unknown} The known ones are {', '.join(known)}."
    return unknown
