"""Resolving the `callbacks` setting, and refusing any hook in it that would never be called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ray_rl.callbacks.base import Callbacks
from ray_rl.config import code
from ray_rl.config.options import parameters_of
from ray_rl.core.errors import ConfigError, suggestion, user_traceback

DRIVER_HOOKS = ("on_algorithm_init", "on_checkpoint_loaded", "on_train_result", "on_evaluate_start", "on_evaluate_end")
EPISODE_HOOKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end", "on_sample_end")
RLLIB_HOOKS = (*DRIVER_HOOKS, "on_environment_created", "on_sub_environment_created", *EPISODE_HOOKS)
UNCALLED_HOOKS = {
    "on_postprocess_trajectory": "change rewards in an env wrapper, or targets in an algorithm of your own",
    "on_learn_on_batch": "report from the loss of an algorithm of your own",
    "on_create_policy": "use on_algorithm_init",
    "on_env_runners_recreated": "use on_environment_created. New envs also get what call_envs changed",
    "on_workers_recreated": "use on_environment_created. New envs also get what call_envs changed",
}
_SETTING = "callbacks"


@dataclass(frozen=True)
class CallbackSpec:
    """What each process makes its callbacks from."""

    factories: tuple[Callable[[], Any], ...]  # each makes an instance
    functions: tuple[tuple[str, Callable[..., Any]], ...]  # RLlib's hooks, and a function for each


def find_callbacks(setting: Any) -> CallbackSpec | None:
    factories, functions = [], []
    for item in _listed(setting):
        if not isinstance(item, Mapping):
            factories.append(_factory(code.resolve(item, _SETTING)))
            continue
        for hook, given in item.items():
            _require_called(hook, f"{_SETTING}.{hook}")
            for function in (code.resolve(each, _SETTING) for each in _listed(given)):
                if not callable(function):
                    raise ConfigError(f"{_SETTING}.{hook} should be a function, not {function!r:.60}.", _SETTING)
                if list(parameters_of(function)) == ["info"]:
                    raise ConfigError(f"{_SETTING}.{hook} takes one `info` dict. Take keywords instead.", _SETTING)
                functions.append((hook, function))
    return CallbackSpec(tuple(factories), tuple(functions)) if factories or functions else None


def overridden_hooks(cls: type) -> list[str]:
    """The hooks of a subclass of RLlib's callback class that do something."""
    own = [base for base in cls.__mro__ if not _is_rllibs_base(base)]
    return sorted({name for base in own for name in vars(base) if name.startswith("on_")})


def members(instance: Any) -> list[Any]:
    """The instance, or those that it holds if it is RLlib's container of several."""
    return instance._callback_list if getattr(instance, "IS_CALLBACK_CONTAINER", False) else [instance]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _factory(make: Any) -> Callable[[], Any]:
    """A class, or anything else that makes an instance when it is called, as RLlib allows."""
    classes = [make] if isinstance(make, type) else [type(make)]
    if callable(make) and (not isinstance(make, type) or hasattr(make, "IS_CALLBACK_CONTAINER")):
        try:
            classes = [type(member) for member in members(make())]
        except Exception as error:
            advice = "should make a callback. Give a function under its hook's name: {on_episode_end: function}."
            raise ConfigError(f"{_SETTING}: {code.label(make)} {advice}\n{user_traceback(error)}", _SETTING) from error
    for cls in classes:
        if issubclass(cls, Callbacks):
            for name in (name for name in dir(cls) if name.startswith("on_") and not hasattr(Callbacks, name)):
                known = "on_episode_end and on_train_result"
                raise ConfigError(f"{cls.__name__}.{name} would never be called. There are {known}.", _SETTING)
        elif any(map(_is_rllibs_base, cls.__mro__)):
            for name in overridden_hooks(cls):
                _require_called(name, f"{cls.__name__}.{name}")
        if not (callable(make) and (issubclass(cls, Callbacks) or any(map(_is_rllibs_base, cls.__mro__)))):
            kinds = "a subclass of ray_rl.Callbacks or of RLlib's RLlibCallback"
            raise ConfigError(f"{_SETTING} should be {kinds}, not {make!r}.", _SETTING)
    return make


def _is_rllibs_base(cls: type) -> bool:
    return cls.__name__ == "RLlibCallback" and cls.__module__.startswith("ray.rllib.")


def _require_called(hook: str, label: str) -> None:
    if hook not in RLLIB_HOOKS:
        known = suggestion(str(hook), RLLIB_HOOKS) or f" The hooks are {', '.join(RLLIB_HOOKS)}."
        advice = f" Instead, {UNCALLED_HOOKS[hook]}." if hook in UNCALLED_HOOKS else known
        raise ConfigError(f"{label} would never be called.{advice}", _SETTING)
