"""What a translation has come to: the settings, and what there is to tell the user about the rest."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ray_rl.config.values import as_list, comparable, shown
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

logger = logging.getLogger(__name__)

# The keywords by which a stock connector's wrapper orders and names what a policy sees as RLlib does.
LAYOUT_KEYWORDS: dict[str, dict[str, Any]] = {
    "flatten": {"sort_keys": True},
    "previous_steps": {"keys": ["_orig_obs", "prev_n_actions", "prev_n_rewards"]},
}
_WITH_DEFAULTS = ("model", "evaluation_config")  # the sections that get defaults key by key


@dataclass
class Translation:
    algorithm: str | None = None  # its name in capitals, if it is known and has one
    prefix: str = ""  # where these settings are, such as "evaluation_config."
    settings: dict[Any, Any] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # each setting's name as the user wrote it
    problems: list[ConfigError] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    implied: set[str] = field(default_factory=set)  # the settings that nobody wrote, such as RLlib's defaults

    def names(self) -> set[str]:
        """The dotted names of the settings that it has."""
        names = set()
        for name, value in self.settings.items():
            if name in _WITH_DEFAULTS and isinstance(value, dict):
                names |= {f"{name}.{key}" for key in value}
            else:
                names.add(name)
        return names

    def number(self, name: str, otherwise: Any) -> Any:
        """A setting that validation has yet to see, if it is a number."""
        return as_number(self.settings.get(name), otherwise)

    def put(self, name: str | tuple[Any, ...], value: Any, written: str) -> None:
        """Set a setting, by its dotted name or its path. One that another name has set differently is refused."""
        path = name.split(".") if isinstance(name, str) else name
        *parents, key = path
        section = self.settings
        name = ".".join(map(str, path))
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                return  # validation will say that it should be a mapping
        if key in section and comparable(section[key]) != comparable(value):
            earlier = self.prefix + self.written.get(name, name)
            before = shown(section[key], *path)
            now = shown(value, *path)
            problem = f"{earlier} is {before!r} but {self.prefix}{written} is {now!r}"
            advice = f"Keep only {name!r}, and give it the value that you mean."
            self.problems.append(ConfigError(f"{problem}, and they are the same setting. {advice}", self.prefix + name))
        section[key] = value
        self.written[name] = written

    def add(self, name: str, item: Any, written: str) -> None:
        """Append to a setting that is a list."""
        before = self.settings.get(name) or []
        self.settings[name] = [*as_list(before), item]
        self.written.setdefault(name, written)

    def refuse(self, written: str, problem: str) -> None:
        self.problems.append(ConfigError(f"{self.prefix}{written}{problem}.", self.prefix + written))

    def cannot_apply(self, written: str, value: Any, advice: str) -> None:
        self.refuse(written, f": {shown(value, written)!r:.120} is RLlib's, and ray_rl cannot apply it: {advice}")

    def unread(self, written: str, reason: str) -> None:
        """Note a setting that RLlib takes, but does not read beside the others."""
        self.notices.append(f"{self.prefix}{written} is passed over, as in RLlib: {reason}.")

    def take_findings(self, other: "Translation") -> None:
        self.problems += other.problems
        self.passed_over += [other.prefix.removeprefix(self.prefix) + name for name in other.passed_over]
        self.notices += other.notices

    def lay_over(self, other: "Translation") -> None:
        """Apply another translation's settings on top of this one's."""
        self.take_findings(other)
        self.settings = tree.merge(self.settings, other.settings)
        self.written = {name: written for name, written in self.written.items() if name not in other.written}

    def over_stored(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The settings to lay over a stored run's. What is only implied leaves that run as it is."""
        settings = {name: value for name, value in self.settings.items() if name not in self.implied}
        for section in _WITH_DEFAULTS:
            if isinstance(settings.get(section), dict):
                keys = settings[section].items()
                settings[section] = {key: value for key, value in keys if f"{section}.{key}" not in self.implied}
        if "env_to_module_connector" in self.written.get("env_wrappers", ""):
            before = stored.get("env_wrappers") or []
            settings["env_wrappers"] = [_laid_out_as(before, item) for item in settings["env_wrappers"]]
        return settings

    def accepted(self, warn: Callable[[str], None] = logger.warning) -> dict[str, Any]:
        """The settings, once any notices are given. Any problems are raised together."""
        if self.problems:
            raise ConfigError.of(self.problems)
        for notice in self.notices:
            warn(notice)
        if names := [self.prefix + name for name in dict.fromkeys(self.passed_over)]:
            warn(f"These settings only tune RLlib's own machinery, so they are passed over: {', '.join(names)}.")
        return self.settings


def as_number(value: Any, otherwise: Any) -> Any:
    value = comparable(value)
    return value if isinstance(value, int | float) and math.isfinite(value) else otherwise


def _laid_out_as(stored: list[Any], wrapper: Any) -> Any:
    """A stock connector's wrapper, without RLlib's layout if the stored policy learned without it."""
    for name, layout in LAYOUT_KEYWORDS.items():
        if isinstance(wrapper, dict) and name in wrapper:
            plain = {key: value for key, value in wrapper[name].items() if key not in layout}
            if ({name: plain} if plain else name) in stored:
                return {name: plain}
    return wrapper
