"""RLlib's experiment files: a name over `run`, `env`, `stop` and `config`."""

from collections.abc import Iterable
from typing import Any

from ray_rl.config.rllib.aliases import ALIASES
from ray_rl.config.values import comparable
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError

_OLDER_STOPS = {"sampler_results/": "", "evaluation/sampler_results/": "evaluation/"}
_ALWAYS = {"checkpoint_at_end": "the last iteration is always saved"}


def unwrapped(values: dict[str, Any], setting_names: Iterable[str]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """One mapping of settings, and the experiment's name if it has one. Any other mapping is left as it is."""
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
    for key, reason in _ALWAYS.items():
        if not comparable(settings.pop(key, True)):
            raise ConfigError(f"{key} cannot be false: {reason}.", key)
    for path in tree.flatten(settings):
        if str(path).endswith("/grid_search"):
            setting = path.rpartition("/")[0].replace("/", ".")
            raise ConfigError(f"{setting} is a grid_search. For a sweep, give ray_rl.trainable to Tune.", setting)
    if isinstance(settings.get("stop"), dict):
        settings["stop"] = {_current(key): limit for key, limit in tree.flatten(settings["stop"]).items()}
    return settings, tuple(map(str, names))


def _current(key: str) -> str:
    return next((new + key.removeprefix(old) for old, new in _OLDER_STOPS.items() if key.startswith(old)), key)
