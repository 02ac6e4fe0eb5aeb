"""Changing a runner's envs from the driver: making a call, seeing what it changed, and repeating that in new envs."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from ray_rl.core import attributes
from ray_rl.core.attributes import Attributes, Place
from ray_rl.core.errors import EnvError, MissingMethod, summary
from ray_rl.envs.protocol import Envs
from ray_rl.envs.rendering import layers_of

ASSIGN = "="  # in place of a method. The arguments are a path and a value; the keyword `env` may name one env


class EnvCall(NamedTuple):
    method: str
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def __call__(self, envs: Envs) -> list[Any]:
        return envs.call(self.method, self.arguments, self.keywords)

    def for_workers_from(self, offset: int) -> "EnvCall":
        """The call for runners whose `worker_index` is higher by `offset`."""
        if self.method != ASSIGN or not self.keywords.get("env"):
            return self
        worker_index, index = self.keywords["env"]
        return self._replace(keywords={"env": [worker_index + offset, index]})


class Answer(NamedTuple):
    """What a runner says of a call."""

    returned: list[Any]  # by each env
    was_called: bool  # otherwise an attribute was read
    places: set[Place] | None  # what it changed in the first env's attributes; None if that is unclear


class Seen(NamedTuple):
    """What a function did to one env."""

    calls: list[tuple[EnvCall, bool]]  # each with whether it returned None
    changes: Attributes
    places: set[Place] | None  # of those changes, if they are known


def watched_call(call: EnvCall, envs: Envs) -> Answer:
    answers = envs.beside(partial(_watched_call, call))
    return answers[0]._replace(returned=[each for answer in answers for each in answer.returned])


def _watched_call(call: EnvCall, envs: Envs, _: int) -> Answer:
    first = envs.single_envs()[0]
    before = _attributes(first)
    returned = call(envs)
    found = [getattr(layer, call.method) for layer in layers_of(first) if hasattr(layer, call.method)]
    was_called = not found or callable(found[-1])  # a vector env's members may be in other processes
    return Answer(returned, was_called, attributes.changed_places(before, _attributes(first)))


def watched_function(function: Callable[[Any], Any], runner: Any) -> tuple[Any, dict[tuple[int, int], Seen]]:
    """What `function` returns for the runner, and what it did to each env, by worker index and env index."""
    runner.all_envs.beside(_begin_watching)
    try:
        returned = function(runner)
    finally:
        by_process = runner.all_envs.beside(_end_watching)
    return returned, {(runner.worker_index, index): each for seen in by_process for index, each in seen.items()}


_watched: dict[Envs, tuple[list[Attributes], "_CallWatcher"]] = {}  # in this process, with their attributes at first


def _begin_watching(envs: Envs, _: int) -> None:
    singles = envs.single_envs()
    watcher = _CallWatcher(singles)
    _watched[envs] = [_attributes(env) for env in singles], watcher
    watcher.start()


def _end_watching(envs: Envs, first: int) -> dict[int, Seen]:
    if envs not in _watched:  # it has been replaced meanwhile
        return {}
    before, watcher = _watched.pop(envs)
    watcher.stop()
    seen = {}
    for place, env in enumerate(envs.single_envs()):
        after = _attributes(env)
        seen[first + place] = Seen(
            calls=watcher.calls[place],
            changes=attributes.changes(before[place], after),
            places=attributes.changed_places(before[place], after),
        )
    return seen


class _Running(NamedTuple):
    """A method of an env that has not returned yet."""

    frame: FrameType
    env: int
    call: EnvCall | None  # if its arguments are plain data


class _CallWatcher:
    """Notes the calls of the envs' public methods that come from outside them, if their arguments are plain data.

    It watches as a profiler does, so that the function has the envs themselves and not stand-ins for them.
    """

    def __init__(self, envs: Sequence[Any]) -> None:
        self.calls: list[list[tuple[EnvCall, bool]]] = [[] for _ in envs]
        self._index_of = {id(layer): index for index, env in enumerate(envs) for layer in layers_of(env)}
        self._running: _Running | None = None

    def start(self) -> None:
        if sys.getprofile() is None:
            sys.setprofile(self._notice)

    def stop(self) -> None:
        if sys.getprofile() == self._notice:
            sys.setprofile(None)

    def _notice(self, frame: FrameType, event: str, returned: Any) -> None:
        if self._running is None:
            if event == "call" and frame.f_code.co_argcount:
                self._entered(frame)
        elif event == "return" and frame is self._running.frame:
            if self._running.call:
                self.calls[self._running.env].append((self._running.call, returned is None))
            self._running = None

    def _entered(self, frame: FrameType) -> None:
        names, varargs, varkw, values = inspect.getargvalues(frame)
        layer = values[names[0]]
        method = frame.f_code.co_name
        if id(layer) not in self._index_of or method[0] == "_" or not callable(getattr(type(layer), method, None)):
            return
        count = frame.f_code.co_argcount
        arguments = [values[name] for name in names[1:count]]
        if varargs:
            arguments += values[varargs]
        keywords = {name: values[name] for name in names[count:]}
        if varkw:
            keywords |= values[varkw]
        call = None
        if attributes.is_plain([arguments, keywords]):
            call = EnvCall(method, attributes.copied(arguments), attributes.copied(keywords))
        self._running = _Running(frame, self._index_of[id(layer)], call)


def repeat(calls: Sequence[EnvCall], envs: Envs, worker_index: int, warn: Callable[[str], None]) -> None:
    """Bring new envs to where the run's others are, and any that later replace them."""
    work = partial(_repeat_all, calls, worker_index)
    envs.prepare_replacements(work)
    if calls:
        for warnings in envs.beside(work):
            for warning in warnings:
                warn(warning)


def remember_in(calls: Sequence[EnvCall], runner: Any) -> None:
    """The runner's envs have had these calls, and one that replaces any of them needs them too."""
    runner.all_envs.prepare_replacements(partial(_repeat_all, calls, runner.worker_index))


def repeat_in(calls: Sequence[EnvCall], runner: Any) -> None:
    for call in calls:
        runner.all_envs.beside(partial(_repeat, call, runner.worker_index))


def _repeat_all(calls: Sequence[EnvCall], worker_index: int, envs: Envs, first: int) -> list[str]:
    """Returns warnings, since a call that fails must not make the run impossible to resume."""
    warnings = []
    for call in calls:
        try:
            _repeat(call, worker_index, envs, first)
        except MissingMethod as error:  # the run was restored with another env
            warnings.append(f"A remembered call is not repeated: {error}")
        except EnvError:  # it may need what a reset makes
            try:
                for env in envs.instances:
                    env.reset()
                _repeat(call, worker_index, envs, first)
            except Exception as error:
                warnings.append(f"A remembered call is not repeated: {summary(error)}")
    return warnings


def _repeat(call: EnvCall, worker_index: int, envs: Envs, first: int) -> None:
    if call.method != ASSIGN:
        call(envs)
        return
    path, value = call.arguments
    for index, env in enumerate(envs.single_envs(), first):
        if call.keywords.get("env") in (None, [worker_index, index]):
            layers = {type(layer).__name__: layer for layer in layers_of(env)}
            try:
                attributes.assign(layers[path[0]], tuple(path), value)
            except KeyError:
                raise EnvError(f"the env has no {'.'.join(path)}.") from None


def _attributes(env: Any) -> Attributes:
    """Those of the env and of each of its wrappers, by paths that start with its class's name."""
    layers = list(layers_of(env))
    layer_ids = set(map(id, layers))
    found: Attributes = {}
    for layer in layers:
        held = getattr(layer, "__dict__", {})
        own = {key: value for key, value in held.items() if id(value) not in layer_ids}
        found |= attributes.attributes_of(own, type(layer).__name__)
    return found
