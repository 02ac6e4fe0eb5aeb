"""Reads RLlib's experiment files, in which `run`, `env`, `stop` and `config` are nested under a name."""

import re
from collections.abc import Iterable
from typing import Any

from ray_rl.config.rllib.aliases import ALIASES
from ray_rl.config.values import comparable
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

_OLD_RESULT_PREFIX = re.compile("^(evaluation/)?sampler_results/")


def unwrapped(values: dict[str, Any], setting_names: Iterable[str]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """An experiment's settings as one mapping, and its name if it has one. Other mappings are returned unchanged."""
    known = {*setting_names, *ALIASES, "config"}
    names = [
        name
        for name, body in values.items()
        if name not in known and isinstance(body, dict) and body.keys() & {"run", "config"}
    ]
    if names and len(values) > 1:
        other = next(name for name in values if name != names[0])
        problem = f"is beside the experiment {names[0]!r}. A file holds one experiment, and all of its settings"
        raise ConfigError(f"{other!r} {problem}.", str(other))
    body = values[names[0]] if names else values
    if not names and "config" not in body:
        return values, ()
    settings = {key: value for key, value in body.items() if key not in ("config", "checkpoint_config")}
    for section in ("config", "checkpoint_config"):
        if not isinstance(inner := body.get(section) or {}, dict):
            raise ConfigError(f"{section} should be a mapping, not {inner!r}.", section)
        for key, value in inner.items():
            if comparable(settings.setdefault(key, value)) != comparable(value):
                raise ConfigError(f"{key} is {settings[key]!r}, but {value!r} under {section}. Keep one of them.", key)
    if not comparable(settings.pop("checkpoint_at_end", True)):
        raise ConfigError("checkpoint_at_end cannot be false: the last iteration is always saved.", "checkpoint_at_end")
    for path in tree.flatten(settings):
        if str(path).endswith("/grid_search"):
            setting = path.rpartition("/")[0].replace("/", ".")
            raise ConfigError(f"{setting} is a grid_search. For a sweep, give ray_rl.trainable to Tune.", setting)
    if isinstance(settings.get("stop"), dict):
        stop = tree.flatten(settings["stop"])
        settings["stop"] = {_OLD_RESULT_PREFIX.sub(r"\1", key): limit for key, limit in stop.items()}
    return settings, tuple(map(str, names))
