"""The `env_wrappers` setting: the user's own wrappers, and the presets, which have a file each."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import VectorEnv

from ray_rl.config import code
from ray_rl.config.options import options_for
from ray_rl.core.errors import ConfigError, suggestion, user_traceback
from ray_rl.envs.batched import as_vector_env

SETTING = "env_wrappers"
PRESETS = {  # by name, so that a run imports only those that it uses
    "atari": f"{__name__}.atari:atari",
    "agents_from_tuple": f"{__name__}.agents:AgentsFromTuple",
    "frame_stack": f"{__name__}.observations:frame_stack",
    "previous_steps": f"{__name__}.observations:previous_steps",
    "flatten": f"{__name__}.observations:flatten",
    "cost_from_step": f"{__name__}.costs:cost_from_step",
    "rllib_connector": "ray_rl.rllib.connectors:rllib_connector",
}


@dataclass(frozen=True)
class Wrapper:
    """One wrapper with its keywords. Calling it wraps an env."""

    name: str
    wrap: Callable[..., Any]
    keywords: Mapping[str, Any]
    setting: str = SETTING

    def __call__(self, env: Any) -> Any:
        where = f"{self.setting}: {self.name}" if self.setting == SETTING else self.setting
        if not isinstance(env, VectorEnv):
            env = as_vector_env(env)
        if isinstance(env, VectorEnv) and (self.name in PRESETS or self.setting != SETTING):
            raise ConfigError(f"{where} is for single envs, not for a vector env.", self.setting)
        try:
            wrapped = self.wrap(env, **options_for(self.wrap, self.keywords))
        except ConfigError as error:
            raise ConfigError(f"{where} {error}", self.setting) from None
        except Exception as error:
            raise ConfigError(f"{where} could not wrap the env.\n{user_traceback(error)}", self.setting) from error
        if not hasattr(wrapped, "reset"):
            raise ConfigError(f"{where} should return an env, not {wrapped!r:.60}.", self.setting)
        return wrapped


def find_wrappers(items: Sequence[Any]) -> list[Wrapper]:
    """Resolve the setting, whose items are each a name or `{name: keywords}`."""
    wrappers = []
    for item in items:
        name = item
        keywords: Mapping[str, Any] = {}
        if isinstance(item, Mapping):
            ((name, keywords),) = item.items()
        if isinstance(name, str) and ":" not in name and name not in PRESETS:
            hint = suggestion(name, PRESETS) or f" The presets are {', '.join(PRESETS)}."
            raise ConfigError(f"{SETTING}: unknown wrapper {name!r}.{hint} Name another as 'module:name'.", SETTING)
        preset = PRESETS.get(name) if isinstance(name, str) else None
        wrap = code.resolve(preset or name, SETTING)
        if not callable(wrap):
            raise ConfigError(f"{SETTING}: {name!r} should be a class or a function, not {wrap!r:.60}.", SETTING)
        try:
            inspect.signature(wrap).bind(None, **keywords)
        except TypeError as error:
            raise ConfigError(f"{SETTING}: {code.label(name)} cannot be given {keywords}: {error}.", SETTING) from None
        except ValueError:  # it has no signature
            pass
        wrappers.append(Wrapper(code.label(name), wrap, keywords))
    return wrappers
