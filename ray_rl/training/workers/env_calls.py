"""Changes to a run's envs, which every new env is given too: in a replaced runner, and after a resume."""

import logging
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

from ray_rl.config import limits, stored
from ray_rl.core import attributes, tree
from ray_rl.core.attributes import Attributes, Opaque, Place
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.env_changes import (
    ASSIGN,
    Answer,
    EnvCall,
    Seen,
    remember_in,
    repeat_in,
    watched_call,
    watched_function,
)
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.resolver.trust import Trust, filled

logger = logging.getLogger(__name__)

_SETTER = re.compile(r"_*set(_|[A-Z]|$)")
_GETTER = re.compile(r"_*(get|is|has)(_|[A-Z]|$)")
# Repeating these would play part of an episode, or write an empty env's records over a full one's.
_NEVER_REPEATED = re.compile(r"(reset|step|close)$|(render|save|write|dump|export|print|log|flush)(_|[A-Z]|$)")
_MOST_UNSTORED = 100  # calls that are kept in memory alone, since their arguments may be large
_NOT_STORED = {"$missing": "a value that is no plain data, or is a secret"}


class _Change(NamedTuple):
    call: EnvCall | None  # None if it cannot be made again
    as_json: dict[str, Any]
    target: Hashable  # what it sets, or None if it may build on earlier calls
    env: list[int] | None = None  # the only one that it is for
    places: frozenset[Place] = frozenset()  # what a call was seen to change in the envs' attributes

    @property
    def is_stored(self) -> bool:
        return self.as_json["arguments"] != [_NOT_STORED]


class RememberedCalls:
    """`calls` and `evaluation_calls` are in the order in which they were made. `as_json` has both, for a checkpoint."""

    def __init__(self, as_json: Sequence[dict[str, Any]]) -> None:
        self.calls: list[EnvCall] = []
        self.evaluation_calls: list[EnvCall] = []
        self._lost: set[str] = set()  # what the checkpoint could not hold, until it is given again
        self._resuming = False
        self._has_forgotten = False
        changes = []
        for each in as_json:
            if call := _decoded(each):
                changes.append(_Change(call, each, _target(call), _only_env(call)))
            else:
                self._lost.add(each["method"])
        self._keep(changes)

    def call(self, runners: EnvRunnerClient, call: EnvCall, remember: bool | None) -> list[Any]:
        """Make a call in every training env. With `remember` as None, it is remembered if it is seen to be a change."""
        if remember is False:
            by_runner = runners.ask_all("call_envs", call)
            return [each for returned in by_runner for each in returned]
        change = _change(call)
        if remember:
            self._require_storable(call, change)
        elif self._resuming and self._is_known(change):
            return [None] * (runners.pool.size * runners.spec.num_envs)
        answers: list[Answer] = runners.ask_all("call_envs", partial(watched_call, call))
        if remember:
            self._add([change], replacing=False)
        elif _is_a_change(call.method, answers):
            self._add([change._replace(places=_all_places(answer.places for answer in answers))])
        self._share_with(runners)
        return [each for answer in answers for each in answer.returned]

    def apply(self, runners: EnvRunnerClient, function: Callable[[Any], Any]) -> list[Any]:
        """Call a function with each runner. A checkpoint holds no code, so what is remembered is what it did."""
        answers = runners.ask_all("apply", partial(watched_function, function))
        by_env: dict[tuple[int, int], Seen] = {}
        for _, seen_by_runner in answers:
            by_env |= seen_by_runner
        calls = []
        pool = {"evaluation": True}
        if runners.spec.training:
            calls = _calls_in_common(list(by_env.values()))
            pool = {}
        assignments = _assignments({env: seen.changes for env, seen in by_env.items()}, pool)
        changes = [_change(call) for call in (*calls, *assignments)]
        if len(calls) == 1:  # of several, it is not known which changed what
            changes[0] = changes[0]._replace(places=_all_places(seen.places for seen in by_env.values()))
        if calls:  # repeating them makes again what is no plain data
            changes = [each for each in changes if each.call]
        if self._resuming:
            targets = {new.target for new in changes} - {None}
            earlier = [each.call for each in self._changes if each.call and each.target in targets]
            runners.ask_all("apply", partial(repeat_in, earlier))
            changes = [new for new in changes if not self._is_known(new)]
        self._add(changes)
        self._share_with(runners)
        return [returned for returned, _ in answers]

    def _share_with(self, runners: EnvRunnerClient) -> None:
        """Runners whose envs have processes of their own replace those themselves."""
        if runners.spec.concurrent:
            calls = self.calls if runners.spec.training else self.evaluation_calls
            runners.ask_all("apply", partial(remember_in, tuple(calls)))

    @contextmanager
    def resuming(self) -> Iterator[None]:
        """For the hook that sets up a new run. In a restored one, it must not undo or repeat what the run has done."""
        self._resuming = True
        try:
            yield
        finally:
            self._resuming = False

    def warn_of_lost(self) -> None:
        """Call it before training, when the user's code has had its chance to make the calls again."""
        if self._lost:
            logger.warning(
                "The envs lack an earlier change to %s: a checkpoint holds no code, objects or secrets. "
                "Make it again, after the Trainer starts or in on_checkpoint_loaded.",
                ", ".join(sorted(self._lost)),
            )
            self._lost.clear()

    def _require_storable(self, call: EnvCall, change: _Change) -> None:
        if len(self._changes) >= limits.ENV_CALLS:
            raise ConfigError(f"call_envs can remember at most {limits.ENV_CALLS:,} calls.")
        if call.method.startswith("_"):
            raise ConfigError(f"call_envs remembers only public methods, not {call.method}.")
        if not change.is_stored:
            problem = "Stored arguments can be numbers, text, small arrays, and lists and dicts of them, but no secrets"
            raise ConfigError(f"call_envs cannot remember this call of {call.method}. {problem}.")

    def _is_known(self, change: _Change) -> bool:
        if change.target:
            return any(each.target == change.target for each in self._changes)
        return any(each.as_json["method"] == change.as_json["method"] for each in self._changes)

    def _add(self, new: Sequence[_Change], *, replacing: bool = True) -> None:
        if not new:
            return
        changes = self._changes
        for change in new:
            if replacing and change.target:
                change, changes = _after_replacing(change, changes)
            if change.call is None and change.as_json not in self.as_json:
                logger.warning(
                    "A function changed %s to a value that new envs cannot be given. Use call_envs for that change.",
                    change.as_json["method"],
                )
            self._lost.discard(change.as_json["method"])
            changes = self._within_limits([*changes, change])
        self._keep(changes)

    def _within_limits(self, changes: list[_Change]) -> list[_Change]:
        """A long run must not end, or fill the memory, for a call that it makes in every iteration."""
        last = changes[-1]
        kind = changes if last.is_stored else [each for each in changes if not each.is_stored]
        if len(kind) <= (limits.ENV_CALLS if last.is_stored else _MOST_UNSTORED):
            return changes
        oldest = next(each for each in kind if each.as_json["method"] == last.as_json["method"])
        if not self._has_forgotten:
            self._has_forgotten = True
            logger.warning(
                "After %d calls, new envs will not get the oldest calls of %s. "
                "Of a method named set_..., only the last call is needed.",
                len(kind) - 1,
                last.as_json["method"],
            )
        return [each for each in changes if each is not oldest]

    def _keep(self, changes: list[_Change]) -> None:
        self._changes = changes
        self.as_json = [each.as_json for each in changes]  # a new list: checkpoints in memory keep the earlier one
        calls = [each.call for each in changes if each.call]
        self.calls[:] = [call for call in calls if not _is_evaluations(call)]  # the runners' factories hold these two
        self.evaluation_calls[:] = filter(_is_evaluations, calls)


def _is_a_change(method: str, answers: Sequence[Answer]) -> bool:
    """A call that returns nothing and changes no attribute may still have changed a simulator."""
    if not answers[0].was_called:
        return False
    if any(answer.places is None or answer.places for answer in answers):
        return not _NEVER_REPEATED.match(method)
    returned = [each for answer in answers for each in answer.returned]
    return _looks_like_a_change(method, returned_none=all(each is None for each in returned))


def _looks_like_a_change(method: str, *, returned_none: bool) -> bool:
    if _GETTER.match(method) or _NEVER_REPEATED.match(method):
        return False
    return returned_none or bool(_SETTER.match(method))


def _all_places(of_each: Iterable[set[Place] | None]) -> frozenset[Place]:
    """None of them, if some are not known."""
    found: set[Place] = set()
    for places in of_each:
        if places is None:
            return frozenset()
        found |= places
    return frozenset(found)


def _calls_in_common(seen: Sequence[Seen]) -> list[EnvCall]:
    """The changing calls that a function made, if it made the same in every env."""
    by_env = []
    for each in seen:
        by_env.append([call for call, none in each.calls if _looks_like_a_change(call.method, returned_none=none)])
    first, *others = by_env
    return first if all(attributes.same(first, other) for other in others) else []


def _assignments(by_env: Mapping[tuple[int, int], Attributes], pool: dict[str, Any]) -> Iterator[EnvCall]:
    paths = dict.fromkeys(path for changed in by_env.values() for path in changed)
    for path in paths:
        values = {env: changed[path] for env, changed in by_env.items() if path in changed}
        first = next(iter(values.values()))
        alike = len(values) == len(by_env) and all(attributes.same(first, each) for each in values.values())
        if alike or isinstance(first, Opaque):
            yield EnvCall(ASSIGN, [list(path), first], pool)
        else:
            for env, value in values.items():
                yield EnvCall(ASSIGN, [list(path), value], pool | {"env": list(env)})


def _change(call: EnvCall) -> _Change:
    as_json = stored.to_json({"method": call.method, "arguments": [*call.arguments], "keywords": call.keywords})
    name = call.method
    values = [*call.arguments, *call.keywords.values()]
    if call.method == ASSIGN:
        name = ".".join(call.arguments[0])
        values = [call.arguments[1]]
    named = {name: values}  # a secret is told by the name that goes with it
    if values and isinstance(values[0], str):
        named[values[0]] = values[1:]
    if not call.method.startswith("_") and plain_data(stored.to_json(named)) and (copy := _decoded(as_json)):
        return _Change(copy, as_json, _target(call), _only_env(call))
    repeatable = not any(isinstance(value, Opaque) for value in values)
    as_json = {"method": name.lstrip("_"), "arguments": [_NOT_STORED], "keywords": {}}
    return _Change(call if repeatable else None, as_json, _target(call), _only_env(call))


def plain_data(as_json: dict[str, Any]) -> Any:
    """What `to_json` was given, or None if it could not store all of it. As in `env_config`, no text is imported."""
    try:
        return filled(stored.decode(as_json), Trust.NOTHING)
    except ConfigError:
        return None


def _decoded(as_json: dict[str, Any]) -> EnvCall | None:
    call = plain_data(as_json)
    return call and EnvCall(call["method"], call["arguments"], call["keywords"])


def _target(call: EnvCall) -> Hashable:
    """What a setter seems to set, going by its text, the keys of its dicts, and whole numbers before its last."""
    if call.method == ASSIGN:
        return _is_evaluations(call), *call.arguments[0]
    if not _SETTER.match(call.method):
        return None
    given = [*enumerate(call.arguments), *call.keywords.items()]
    parts: list[Any] = [call.method]
    for place, (name, value) in enumerate(given, 1):
        if isinstance(value, str) or (isinstance(value, Integral) and place < len(given)):
            parts.append((name, value))
        else:
            parts.append((name, frozenset(tree.flatten(value)) if isinstance(value, dict) else None))
    return tuple(parts)


def _after_replacing(new: _Change, earlier: list[_Change]) -> tuple[_Change, list[_Change]]:
    """The new change, and those earlier ones that are still needed.

    A setter's name and arguments do not show enough: `set_wall(1, 2)` and `set_wall(1, 3)` may build two walls. So it
    replaces only the very same call, or one whose every change it was seen to overwrite. An assignment in all envs
    replaces those in any of them.
    """
    is_assignment = not new.call or new.call.method == ASSIGN
    needed = []
    for old in earlier:
        if old.target != new.target:
            needed.append(old)
        elif is_assignment:
            if new.env not in (None, old.env):
                needed.append(old)
        elif old.is_stored and old.as_json == new.as_json:
            new = new._replace(places=new.places | old.places)
        elif not (old.places and old.places <= new.places):
            needed.append(old)
    return new, needed


def _only_env(call: EnvCall) -> list[int] | None:
    return call.keywords.get("env") if call.method == ASSIGN else None


def _is_evaluations(call: EnvCall) -> bool:
    return call.method == ASSIGN and "evaluation" in call.keywords
