"""Making and calling a process's callbacks, among which there may be RLlib's classes and hook functions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ray_rl.callbacks import Callbacks, own
from ray_rl.callbacks.guards import amend, callback_error, naming_errors
from ray_rl.callbacks.spec import CallbackSpec
from ray_rl.config import code
from ray_rl.config.options import parameters_of
from ray_rl.rllib.callback_setting import members, overridden_hooks


class CheckedCallbacks:
    """One process's instances. `own` are ray_rl's kind, and `hooks` has RLlib's kind by the hook's name."""

    def __init__(self, spec: CallbackSpec) -> None:
        self.own: list[Callbacks] = []
        self.instances: list[Any] = []  # of both kinds
        self.hooks: dict[str, list[_Hook]] = {}
        for make in spec.factories:
            with naming_errors(f"{code.label(make)}.__init__"):
                self.instances += members(make())
        for instance in self.instances:
            if isinstance(instance, Callbacks):
                self.own.append(instance)
                continue
            for name in overridden_hooks(type(instance)):
                hook = _Hook(f"{type(instance).__name__}.{name}", getattr(instance, name))
                self.hooks.setdefault(name, []).append(hook)
        for name, function in spec.functions:
            hook = _Hook(f"{code.label(function)} ({name})", function)
            self.hooks.setdefault(name, []).append(hook)

    def call(self, name: str, **arguments: Any) -> None:
        for hook in self.hooks.get(name, ()):
            hook.call(arguments)

    def amend_result(self, result: Any, shown: Mapping[str, Any], **arguments: Any) -> None:
        """Callbacks see `shown` in the result too, but that stays out of it."""
        own.amend_result(self.own, result, shown)
        self.amend("on_train_result", "result", result, shown, **arguments)

    def amend(self, name: str, keyword: str, result: Any, shown: Mapping[str, Any], /, **arguments: Any) -> None:
        """Call a hook that gets a result as this keyword, and may add to it."""

        def call_with(hook: _Hook, copy: Any) -> None:
            hook.call(arguments | {keyword: copy})

        for hook in self.hooks.get(name, ()):
            amend(result, shown, hook.label, partial(call_with, hook))


class _Hook:
    """A method or function of RLlib's kind. It is given those keywords that it takes."""

    def __init__(self, label: str, function: Callable[..., Any]) -> None:
        self.label = label
        self._function = function
        parameters = parameters_of(function)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._taken = None if takes_any else set(parameters)

    def call(self, arguments: Mapping[str, Any]) -> None:
        if self._taken is not None:
            arguments = {name: value for name, value in arguments.items() if name in self._taken}
        try:
            self._function(**arguments)
        except Exception as error:
            raise callback_error(self.label, error) from error
