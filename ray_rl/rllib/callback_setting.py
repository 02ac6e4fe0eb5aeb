"""Resolving the `callbacks` setting, and refusing any hook in it that would never be called."""

from collections.abc import Callable, Mapping
from typing import Any

from ray_rl.callbacks import Callbacks
from ray_rl.callbacks.own import refuse_unknown_methods
from ray_rl.callbacks.spec import CallbackSpec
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


def find_callbacks(setting: Any) -> CallbackSpec | None:
    factories = []
    functions = []
    for item in _listed(setting):
        if not isinstance(item, Mapping):
            factories.append(_factory(code.resolve(item, _SETTING)))
            continue
        for hook, given in item.items():
            _require_called(hook, f"{_SETTING}.{hook}")
            functions += [(hook, _function(hook, each)) for each in _listed(given)]
    if not (factories or functions):
        return None
    return CallbackSpec(tuple(factories), tuple(functions))


def overridden_hooks(cls: type) -> list[str]:
    """The hooks of a subclass of RLlib's callback class that do something."""
    names: set[str] = set()
    for base in cls.__mro__:
        if not _is_rllibs_base(base):
            names.update(name for name in vars(base) if name.startswith("on_"))
    return sorted(names)


def members(instance: Any) -> list[Any]:
    """The instance, or those that it holds if it is RLlib's container of several."""
    return instance._callback_list if getattr(instance, "IS_CALLBACK_CONTAINER", False) else [instance]


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _function(hook: str, given: Any) -> Callable[..., Any]:
    function = code.resolve(given, _SETTING)
    if not callable(function):
        raise ConfigError(f"{_SETTING}.{hook} should be a function, not {function!r:.60}.", _SETTING)
    if list(parameters_of(function)) == ["info"]:
        raise ConfigError(f"{_SETTING}.{hook} takes one `info` dict. Take keywords instead.", _SETTING)
    return function


def _factory(make: Any) -> Callable[[], Any]:
    """A class, or anything else that makes an instance when it is called, as RLlib allows."""
    for cls in _classes_made_by(make):
        is_own = issubclass(cls, Callbacks)
        is_rllibs = any(map(_is_rllibs_base, cls.__mro__))
        if is_own:
            refuse_unknown_methods(cls)
        elif is_rllibs:
            for name in overridden_hooks(cls):
                _require_called(name, f"{cls.__name__}.{name}")
        if not (callable(make) and (is_own or is_rllibs)):
            kinds = "a subclass of ray_rl.Callbacks or of RLlib's RLlibCallback"
            raise ConfigError(f"{_SETTING} should be {kinds}, not {make!r}.", _SETTING)
    return make


def _classes_made_by(make: Any) -> list[type]:
    """For what cannot be called, its own class."""
    if not callable(make):
        return [type(make)]
    if isinstance(make, type) and not hasattr(make, "IS_CALLBACK_CONTAINER"):
        return [make]
    try:
        return [type(member) for member in members(make())]
    except Exception as error:
        advice = "should make a callback. Give a function under its hook's name: {on_episode_end: function}."
        raise ConfigError(f"{_SETTING}: {code.label(make)} {advice}\n{user_traceback(error)}", _SETTING) from error


def _is_rllibs_base(cls: type) -> bool:
    return cls.__name__ == "RLlibCallback" and cls.__module__.startswith("ray.rllib.")


def _require_called(hook: str, label: str) -> None:
    if hook in RLLIB_HOOKS:
        return
    if hook in UNCALLED_HOOKS:
        advice = f" Instead, {UNCALLED_HOOKS[hook]}."
    else:
        advice = suggestion(str(hook), RLLIB_HOOKS) or f" The hooks are {', '.join(RLLIB_HOOKS)}."
    raise ConfigError(f"{label} would never be called.{advice}", _SETTING)
