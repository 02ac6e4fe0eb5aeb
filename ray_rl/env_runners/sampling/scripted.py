"""Scripted policies: `random`, or the user's function or class."""

import copy
import zlib
from collections.abc import Iterator, Mapping, Sequence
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


def find_player(given: Any, setting: str) -> Any:
    """`random`, a function, or a class or an object that has `act`."""
    if given == RANDOM:
        return given
    player = code.resolve(given, setting) if ":" in str(given) else given
    has_act = callable(getattr(player, "act", None))
    is_function = callable(player) and not isinstance(player, type)
    if not (has_act or is_function):
        raise ConfigError(
            f"{setting} should be random, a function (observation, mask) -> action, or a class with act and reset. "
            f"Name one as 'module:name'. It is {given!r:.60}.",
            setting,
        )
    return player


class _Seat:
    """One agent of one env, and the player that is in that seat in every episode."""

    def __init__(self, player: Any, observation_space: Any, action_space: Any) -> None:
        self.space = copy.deepcopy(action_space)
        self._player = player
        source = mask_source(observation_space, action_space, in_info=True)
        self.masks = Masks(source, choices_of(action_space), action_space)
        ends = accumulate(self.masks.choices, initial=0)
        self.places = [slice(start, end) for start, end in pairwise(ends)]  # of each choice in a mask
        if hasattr(player, "act"):
            self._player = player() if isinstance(player, type) else copy.deepcopy(player)
        elif player == RANDOM and self.masks.source:
            self._actions = actions_for(action_space)

    def reset(self, seed: int) -> None:
        if self._player == RANDOM:
            self.space.seed(seed)
        elif hasattr(self._player, "reset"):
            self._player.reset()

    def act(self, obs: Any, mask: np.ndarray | None) -> Any:
        if self._player != RANDOM:
            return getattr(self._player, "act", self._player)(obs, mask)
        if mask is None or mask.all():
            return self.space.sample()
        actions = self._actions
        inputs = actions.masked(NUMPY, np.zeros((1, actions.dist_size), np.float32), mask[None] > 0)
        noise = actions.noise(self.space.np_random, 1)
        return actions.to_env(actions.choose(inputs, noise, 0.0))[0]


class ScriptedGroup(Group):
    def __init__(self, name: str, player: Any, envs: MultiAgentEnvs) -> None:
        self._name = name
        self._player = player
        self._envs = envs
        self._seats: dict[tuple[int, Agent], _Seat] = {}

    def act(
        self, slots: Sequence[AgentSlot], observations: Sequence[AgentObservation], rng: np.random.Generator | None
    ) -> Sequence[Any]:
        return [self._action(slot, observation) for slot, observation in zip(slots, observations, strict=True)]

    def leave(self, slots: Sequence[AgentSlot], endings: Sequence[Ending]) -> None:
        for slot in slots:
            slot.lane = None

    def _action(self, slot: AgentSlot, observation: AgentObservation) -> Any:
        who = f"the scripted policy {self._name!r}, as agent {slot.agent!r},"
        key = (slot.env, slot.agent)
        try:
            if key not in self._seats:
                self._seats[key] = _Seat(self._player, *self._envs.adapters[slot.env].spaces(slot.agent))
            seat = self._seats[key]
            mask = None
            if slot.lane is None:
                slot.lane = 0
                seat.reset(slot.episode ^ zlib.crc32(str(slot.agent).encode()))
            if seat.masks.source:
                legal = seat.masks.stack([observation.obs], [observation.mask])
                seat.masks.check_any_legal({MASK: legal})
                mask = legal[0].astype(np.int8)
            action = seat.act(observation.obs, None if mask is None else mask.copy())
        except EnvFault as fault:
            raise EnvFault(slot.env, f"for agent {slot.agent!r}, {fault}") from None
        except Exception as error:
            raise ConfigError(f"{who} failed.\n{user_traceback(error)}", "scripted") from error
        flags = []
        if mask is not None:
            flags = [mask[place] for place in seat.places]
        try:
            return _legal(seat.space, action, iter(flags))
        except _Illegal as problem:
            raise ConfigError(f"{who} chose {action!r:.60}, but {problem}.", "scripted") from None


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
