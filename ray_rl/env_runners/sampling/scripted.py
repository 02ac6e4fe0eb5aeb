"""Scripted policies: `random`, or the user's function or class."""

import copy
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import NUMPY
from ray_rl.config import code
from ray_rl.config.contestants import RANDOM
from ray_rl.core.errors import ConfigError, EnvFault, user_traceback
from ray_rl.env_runners.sampling.policy_group import AgentSlot, Group
from ray_rl.envs.multi_agent import MultiAgentEnvs
from ray_rl.envs.turn import Agent, AgentObservation, Ending
from ray_rl.modules.spaces.action_spaces import actions_for
from ray_rl.modules.spaces.masks import MASK, Masks, choices_of, mask_source


@dataclass(frozen=True)
class Player:
    rule: Any  # `random`, a function, or a class or an object that has `act`
    who: str  # what an error calls it
    setting: str  # that an error is about
    takes_mask: bool = True


RANDOM_PLAYER = Player(RANDOM, "the random player", "scripted")


def find_rule(given: Any, setting: str) -> Any:
    if isinstance(given, str) and given == RANDOM:
        return given
    rule = code.resolve(given, setting) if isinstance(given, str) and ":" in given else given
    has_act = callable(getattr(rule, "act", None))
    is_function = callable(rule) and not isinstance(rule, type)
    if not (has_act or is_function):
        raise ConfigError(
            f"{setting} should be random, a function (observation, mask) -> action, or a class with act and reset. "
            f"Name one as 'module:name'. It is {given!r:.60}.",
            setting,
        )
    return rule


class Seat:
    """One agent of one env, and the player that is in that seat in every episode. Its errors name the player."""

    def __init__(self, player: Player, spaces: tuple[Any, Any], agent: Agent = None) -> None:
        observation_space, action_space = spaces
        self._player = player
        self._who = player.who if agent is None else f"{player.who}, as agent {agent!r},"
        self._space = copy.deepcopy(action_space)
        source = mask_source(observation_space, action_space, in_info=True)
        self._masks = Masks(source, choices_of(action_space), action_space)
        ends = accumulate(self._masks.choices, initial=0)
        self._places = [slice(start, end) for start, end in pairwise(ends)]  # of each choice in a mask
        self._is_random = isinstance(player.rule, str)
        self._rule = player.rule
        if hasattr(player.rule, "act"):
            make = player.rule if isinstance(player.rule, type) else partial(copy.deepcopy, player.rule)
            self._rule = self._call(make)
        elif self._is_random and source:
            self._actions = actions_for(action_space)

    def reset(self, seed: int) -> None:
        if self._is_random:
            self._space.seed(seed)
        elif hasattr(self._rule, "reset"):
            self._call(self._rule.reset)

    def act(self, observation: AgentObservation) -> Any:
        """A legal action, in the space's own types. A mask that is malformed raises an `EnvFault` of env 0."""
        mask = self._mask(observation)
        flags = [] if mask is None else [mask[place] for place in self._places]
        action = self._random_action(mask) if self._is_random else self._ask(observation.obs, mask)
        try:
            return _legal(self._space, action, iter(flags))
        except _Illegal as problem:
            raise ConfigError(f"{self._who} chose {action!r:.60}, but {problem}.", self._player.setting) from None

    def _mask(self, observation: AgentObservation) -> np.ndarray | None:
        if not self._masks.source:
            return None
        if self._masks.source == "info" and observation.mask is None:
            return np.ones(self._masks.width, np.int8)
        legal = self._masks.stack([observation.obs], [observation.mask])
        self._masks.check_any_legal({MASK: legal})
        return legal[0].astype(np.int8)

    def _ask(self, obs: Any, mask: np.ndarray | None) -> Any:
        """The player gets copies, since an observation may be the env's own state."""
        arguments = [copy.deepcopy(obs)]
        if self._player.takes_mask:
            arguments.append(copy.copy(mask))
        return self._call(getattr(self._rule, "act", self._rule), *arguments)

    def _random_action(self, mask: np.ndarray | None) -> Any:
        if mask is None or mask.all():
            return self._space.sample()
        actions = self._actions
        inputs = actions.masked(NUMPY, np.zeros((1, actions.dist_size), np.float32), mask[None] > 0)
        noise = actions.noise(self._space.np_random, 1)
        return actions.to_env(actions.choose(inputs, noise, 0.0))[0]

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise ConfigError(f"{self._who} failed.\n{user_traceback(error)}", self._player.setting) from error


class ScriptedGroup(Group):
    def __init__(self, player: Player, envs: MultiAgentEnvs) -> None:
        self._player = player
        self._envs = envs
        self._seats: dict[tuple[int, Agent], Seat] = {}

    def act(
        self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation], rng: np.random.Generator | None
    ) -> Sequence[Any]:
        return [self._action(slot, observation) for slot, observation in zip(slots, observations, strict=True)]

    def leave(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        for slot in slots:
            slot.lane = None

    def _action(self, slot: AgentSlot, observation: AgentObservation) -> Any:
        key = (slot.env, slot.agent)
        if key not in self._seats:
            self._seats[key] = Seat(self._player, self._envs.adapters[slot.env].spaces(slot.agent), slot.agent)
        seat = self._seats[key]
        if slot.lane is None:
            slot.lane = 0
            seat.reset(slot.episode ^ zlib.crc32(str(slot.agent).encode()))
        try:
            return seat.act(observation)
        except EnvFault as fault:
            raise EnvFault(slot.env, f"for agent {slot.agent!r}, {fault}") from None


class _Illegal(Exception):
    pass


def _legal(space: Any, action: Any, flags: Iterator[np.ndarray], place: str = "") -> Any:
    """The action, in the space's own types. `flags` gives the mask of each choice, in the space's order."""
    within = f" for {place}" if place else ""
    if isinstance(space, spaces.Dict):
        if not (isinstance(action, Mapping) and action.keys() == space.keys()):
            raise _Illegal(f"an action{within} is a dict with the keys {list(space)}")
        return {key: _legal(part, action[key], flags, f"{place}[{key!r}]") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not (isinstance(action, tuple | list | np.ndarray) and np.iterable(action) and len(action) == len(space)):
            raise _Illegal(f"an action{within} is a tuple of {len(space)}")
        return tuple(_legal(part, action[index], flags, f"{place}[{index}]") for index, part in enumerate(space))

    values = _numbers(action, space.shape)
    if isinstance(space, spaces.Discrete):
        return _choice(values, int(space.start), next(flags), within)
    outside = _Illegal(f"an action{within} must be in {space}")
    if not isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        if not space.contains(action):
            raise outside
        return action
    if values is None:
        raise outside
    if isinstance(space, spaces.MultiDiscrete):
        for index in np.ndindex(space.shape):
            _choice(values[index], int(space.start[index]), next(flags), f" for {place}{list(index)}")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(space.dtype)
    kept = np.isfinite(converted) if converted.dtype.kind == "f" else converted == values
    if not (kept.all() and space.contains(converted)):
        raise outside
    return converted


def _numbers(action: Any, shape: tuple[int, ...] | None) -> np.ndarray | None:
    """The action as an array, or None unless it is numbers of this shape."""
    try:
        values = np.asarray(action)
    except ValueError:  # it is ragged
        return None
    return values if values.dtype.kind in "biuf" and values.shape == shape else None


def _choice(value: Any, start: int, flags: np.ndarray, within: str) -> int:
    allowed = np.flatnonzero(flags) + start
    if value is None or value not in allowed:
        raise _Illegal(f"the legal actions{within} are {allowed.tolist()}")
    return int(value)
