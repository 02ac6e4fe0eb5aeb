"""An env that exists only once: one that was given as an object, or one of `make_env_once`.

Every pool, trainer and comparison in this process that names it gets the same one, and they take turns on it.
"""

import atexit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gymnasium.vector import VectorEnv

from ray_rl.core import attributes
from ray_rl.envs.protocol import close_all
from ray_rl.envs.rendering import layers_of

Leave = Callable[[bool], None]  # ends a turn. It is told whether its open episodes may be played to their ends first


class SoleEnv:
    def __init__(self, key: Any, env: Any, *, ours: bool) -> None:
        """An env that is not `ours` is never closed here."""
        self.key = key
        self.env = env
        self.changes = 0  # it counts the calls that may have changed it
        self._ours = ours
        self._core = id(getattr(env, "unwrapped", env))  # the user may give it behind several wrappers
        self._stacks: list[tuple[Any, list[Any]]] = []
        self._holds = 0

    def stages(self, wrappers: Any, wrap: Callable[[Any], list[Any]]) -> list[Any]:
        """What `wrap` makes of the env. It is called once for the same `wrappers`, whose state is shared too."""
        for known, stages in self._stacks:
            if are_same(known, wrappers):
                return stages
        stages = wrap(self.env)
        self._stacks.append((wrappers, stages))
        return stages

    def lent(self, env: Any) -> bool:
        """Whether it is this env in any of its wrappers, or a member of it."""
        return any(env is layer for _, stages in self._stacks for layer in layers_of(stages[-1]))

    @property
    def is_in_play(self) -> bool:
        """Whether training has episodes open in it."""
        return self._core in _turns

    def take_turn(self, leave: Leave | None = None, *, at_once: bool = False) -> None:
        """Call it before resetting the env. One who leaves episodes open between calls says how to `leave` them.

        With `at_once`, the open episodes are dropped as they are.
        """
        previous = _turns.pop(self._core, None)
        if previous and previous != leave:
            previous(not at_once)
        if leave:
            _turns[self._core] = leave

    def withdraw(self, leave: Leave) -> None:
        if _turns.get(self._core) == leave:
            del _turns[self._core]

    @contextmanager
    def held(self) -> Iterator[None]:
        """It is let go when the last hold ends."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self.let_go_if_idle()

    def let_go_if_idle(self) -> None:
        if self._holds or self not in _soles:
            return
        _soles.remove(self)
        wrapped = [stages[-1] for _, stages in self._stacks]
        if self._ours:
            close_all(wrapped[:1] or [self.env])
        for env in wrapped:
            leave_open(env, self.env)


_soles: list[SoleEnv] = []
_turns: dict[int, Leave] = {}  # by the id of the innermost env
_kept: list[tuple[Any, int, Any]] = []  # inspected envs, with their sources and the workers that they are for


def sole_env(key: Any, make: Callable[[], Any], *, ours: bool) -> SoleEnv:
    """The one that has this key. It is made if there is none."""
    for sole in _soles:
        if are_same(sole.key, key):
            return sole
    _soles.append(SoleEnv(key, make(), ours=ours))
    return _soles[-1]


def sole_of(env: Any) -> SoleEnv | None:
    return next((sole for sole in _soles if sole.lent(env)), None)


def leave_open(wrapped: Any, env: Any) -> None:
    """A vector env's wrappers close it when they are collected. Those that `wrapped` adds to `env` will not."""
    own = {id(layer) for layer in layers_of(env)}
    for layer in layers_of(wrapped):
        if isinstance(layer, VectorEnv) and id(layer) not in own:
            vars(layer)["close"] = _do_nothing


def keep(source: Any, worker_index: int, env: Any) -> None:
    """Have an env that has been inspected be the first of this worker's."""
    _kept.append((source, worker_index, env))


def take_kept(source: Any, worker_index: int) -> Any:
    for place, (its_source, its_worker, _) in enumerate(_kept):
        if its_source is source and its_worker == worker_index:
            return _kept.pop(place)[-1]
    return None


@atexit.register
def let_go_of_idle_envs() -> None:
    """Those that planning made and that nothing has come to use."""
    for sole in list(_soles):
        sole.let_go_if_idle()
    while _kept:
        close_all([_kept.pop()[-1]])


@contextmanager
def letting_go_on_error() -> Iterator[None]:
    try:
        yield
    except BaseException:
        let_go_of_idle_envs()
        raise


def _do_nothing(**_: Any) -> None:
    pass


def are_same(one: Any, other: Any) -> bool:
    """Options may hold objects, such as tensors, that `==` cannot compare."""
    try:
        return one == other
    except (RuntimeError, ValueError):
        try:
            return attributes.same(one, other)
        except (RuntimeError, TypeError, ValueError):
            return False
