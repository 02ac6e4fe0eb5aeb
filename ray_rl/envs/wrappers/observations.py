"""The presets that change what each agent observes. They work alike with one agent and with several."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ray_rl.config import limits
from ray_rl.config.spaces import subspaces
from ray_rl.core.errors import ConfigError
from ray_rl.envs.masks import MASK
from ray_rl.envs.multi_agent import AdapterWrapper, MultiAgentAdapter, adapter_for
from ray_rl.envs.returned import checked_step
from ray_rl.envs.turn import Agent, Turn

_MOST_STEPS = 10_000
_PREVIOUS_KEYS = ("observation", "prev_actions", "prev_rewards")


class Transform(ABC):
    """What one agent is shown, given what it has seen and done. `space` is that of the results."""

    space: Any
    info: Any = None  # what came with the observation that it is being called with

    @abstractmethod
    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        """`action` and `reward` led to `obs`. At the agent's first observation, `action` is None."""


MakeTransform = Callable[[Any, Any], Transform]  # from an agent's observation and action spaces


def frame_stack(env: Any, *, num_frames: int = 4) -> Any:
    """Joins the last `num_frames` observations along their last axis, with choices one-hot. Those before the first are
    zero.

    Each part of a Dict or Tuple is stacked by itself. Of an action mask, a text or a list, only the latest is shown.
    """
    return transformed(env, partial(_frame_stack, _steps("num_frames", num_frames, least=1)))


def previous_steps(env: Any, *, actions: int = 1, rewards: int = 1, keys: Sequence[str] | None = None) -> Any:
    """Adds the last few actions and rewards, as the keys `prev_actions` and `prev_rewards` of a Dict.

    `keys` gives three other names, for the observation, the actions and the rewards. A Dict observation is then nested
    whole.
    """
    if keys is not None:
        are_names = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
        if not (are_names and len(keys) == len(set(keys)) == len(_PREVIOUS_KEYS)):
            raise ConfigError(f"needs keys to be three different names, such as {list(_PREVIOUS_KEYS)}, not {keys!r}.")
    return transformed(env, partial(_PreviousSteps, _steps("actions", actions), _steps("rewards", rewards), keys))


def flatten(env: Any, *, agents: Collection[Agent] | None = None, sort_keys: bool = False) -> Any:
    """Makes the observation one vector, with choices one-hot, and a Dict's parts in the space's order or sorted.

    `agents` limits it to some of the agents. An action mask in the observation still applies, and a loaded policy takes
    it as `mask`.
    """
    return transformed(env, partial(_Flatten, sort_keys), agents)


def transformed(env: Any, make: MakeTransform, agents: Collection[Agent] | None = None) -> Any:
    """With `agents`, the others see what they did before."""
    adapter = adapter_for(env)
    if agents is not None and not adapter:
        raise ConfigError("was given agents, but the env has only one.")
    if not adapter:
        return _OneAgent(env, make)
    known = getattr(adapter.env, "possible_agents", None) or ()
    if agents and known:
        for agent in agents:
            if agent not in known:
                raise ConfigError(f"was given the agent {agent!r}, but the env's are {list(known)}.")
    for pair in _known_spaces(adapter, agents or known):
        make(*pair)  # so that a space that does not suit is refused here, and not in the env's first step
    return _EachAgent(adapter, make, agents)


def _known_spaces(adapter: MultiAgentAdapter, agents: Collection[Agent]) -> list[tuple[Any, Any]]:
    """The different pairs of spaces among these agents. Some envs know none until they are reset."""
    pairs = []
    for agent in agents:
        with suppress(Exception):
            pair = adapter.spaces(agent)
            if pair not in pairs and all(isinstance(space, spaces.Space) for space in pair):
                pairs.append(pair)
    return pairs


def _steps(name: str, count: Any, least: int = 0) -> int:
    if not (isinstance(count, int | np.integer) and least <= count <= _MOST_STEPS):
        raise ConfigError(f"needs {name} from {least} to {_MOST_STEPS:,}, not {count!r}.")
    return int(count)


def _lost_mask(obs: Any, shown: Any) -> Any:
    """The observation's action mask, if `shown` no longer has it. It is then passed on as one from the info."""
    if isinstance(shown, Mapping) and MASK in shown:
        return None
    return obs.get(MASK) if isinstance(obs, Mapping) else None


def _require_small(entries: int, keyword: str) -> None:
    if entries > limits.SPACE_ENTRIES:
        raise ConfigError(
            f"would make an observation of {entries:,} numbers, and the limit is {limits.SPACE_ENTRIES:,}. "
            f"Lower {keyword}."
        )


def _frame_stack(count: int, observations: Any, actions: Any) -> Transform:
    stack = _stack_of(count, observations, actions)
    if isinstance(stack, _Same):
        raise ConfigError(f"stacks arrays and choices, and {observations} has none.")
    return stack


def _stack_of(count: int, space: Any, actions: Any) -> Transform:
    """Of an action mask, a text or a list, only the latest is shown."""
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return _FrameStack(count, space)
    parts: dict[Any, Transform] = {}
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in subspaces(space).items():
            parts[key] = _Same(part, actions) if key == MASK else _stack_of(count, part, actions)
    if all(isinstance(part, _Same) for part in parts.values()):
        return _Same(space, actions)
    return _EachPart(parts, has_keys=isinstance(space, spaces.Dict))


class _FrameStack(Transform):
    """The last few observations, oldest first, joined along their last axis. Those before the first are zero.

    Choices are one-hot, so that those zeros stand for none of them.
    """

    def __init__(self, count: int, space: Any) -> None:
        _require_small(count * spaces.flatdim(space), "num_frames")
        self._choices = None if isinstance(space, spaces.Box) else space
        frame = space if isinstance(space, spaces.Box) else spaces.Box(0, 1, (spaces.flatdim(space),))
        blank = np.zeros(frame.shape or (1,), frame.dtype)
        low = np.minimum(frame.low, blank)
        high = np.maximum(frame.high, blank)
        self.space = spaces.Box(np.tile(low, count), np.tile(high, count), dtype=blank.dtype.type)
        self._blanks = [blank] * count
        self._frames = deque([blank], count)

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        if action is None:
            self._frames.extend(self._blanks)
        if self._choices is not None:
            obs = _flattened(self._choices, obs)
        self._frames.append(np.array(obs, self.space.dtype, ndmin=1))
        return np.concatenate(self._frames, -1)


class _EachPart(Transform):
    """A transform for each entry of a Dict or a Tuple."""

    def __init__(self, parts: dict[Any, Transform], *, has_keys: bool) -> None:
        self._parts = parts
        self._has_keys = has_keys
        inner = [(key, part.space) for key, part in parts.items()]
        self.space = spaces.Dict(inner) if has_keys else spaces.Tuple([space for _, space in inner])

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        shown = {key: part(obs[key], action, reward) for key, part in self._parts.items()}
        return shown if self._has_keys else tuple(shown.values())


def _flattened(space: Any, obs: Any) -> Any:
    """Gymnasium would give a choice that is out of range the place of another."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.concatenate([_flattened(part, obs[key]) for key, part in subspaces(space).items()])
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        obs = np.asarray(obs, np.int64)
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if np.any((obs < space.start) | (obs - space.start >= counts)):
            raise ValueError(f"the observation {obs} is not in {space}")
    return spaces.flatten(space, obs)


class _PreviousSteps(Transform):
    """A Dict of the observation, or of its own keys, and the last few actions (flattened) and rewards, oldest first."""

    def __init__(
        self, action_count: int, reward_count: int, keys: Sequence[str] | None, observations: Any, actions: Any
    ) -> None:
        self._obs_key, self._actions_key, rewards_key = keys or _PREVIOUS_KEYS
        shapes = {self._actions_key: (action_count, spaces.flatdim(actions)), rewards_key: (reward_count, 1)}
        _require_small(math.prod(shapes[self._actions_key]), "actions")
        self._past: dict[str, Any] = {key: np.zeros(shape, np.float32) for key, shape in shapes.items() if shape[0]}
        self._actions = actions
        self._has_keys = keys is None and isinstance(observations, spaces.Dict)
        if taken := self._past.keys() & self._keyed(observations).keys():
            raise ConfigError(f"would replace the observation's own {min(taken)!r}. Give it other keys.")
        added = {key: spaces.Box(-np.inf, np.inf, (past.size,)) for key, past in self._past.items()}
        self.space = spaces.Dict([*self._keyed(observations).items(), *added.items()])

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        for key, past in self._past.items():
            if action is None:
                past[:] = 0.0
            else:
                past[:-1] = past[1:]
                past[-1] = spaces.flatten(self._actions, action) if key == self._actions_key else reward
        return {**self._keyed(obs), **{key: past.flatten() for key, past in self._past.items()}}

    def _keyed(self, obs: Any) -> Any:
        return obs if self._has_keys else {self._obs_key: obs}


class _Flatten(Transform):
    """One float32 vector, with choices one-hot."""

    def __init__(self, sort_keys: bool, observations: Any, actions: Any) -> None:
        try:
            size = spaces.flatdim(observations)
        except (NotImplementedError, ValueError):
            raise ConfigError(
                f"cannot flatten the text or lists in {observations}. The model needs no wrapper."
            ) from None
        self._observations = _with_sorted_keys(observations) if sort_keys else observations
        self.space = spaces.Box(-np.inf, np.inf, (size,))

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        return np.asarray(_flattened(self._observations, obs), np.float32)


def _with_sorted_keys(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _with_sorted_keys(space[key])) for key in sorted(space.spaces)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_with_sorted_keys(part) for part in space.spaces])
    return space


class _Same(Transform):
    def __init__(self, observations: Any, actions: Any) -> None:
        self.space = observations

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        return obs


class _OneAgent(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, make: MakeTransform) -> None:
        super().__init__(env)
        self._transform = make(env.observation_space, env.action_space)
        self.observation_space = self._transform.space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._shown(obs, None, 0.0, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = checked_step(0, self.env.step(action))
        obs, info = self._shown(obs, action, reward, info)
        return obs, reward, terminated, truncated, info

    def _shown(self, obs: Any, action: Any, reward: float, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._transform.info = info
        shown = self._transform(obs, action, reward)
        if info.get(MASK) is None and (mask := _lost_mask(obs, shown)) is not None:
            info = info | {MASK: mask}
        return shown, info


class _EachAgent(AdapterWrapper):
    def __init__(self, inner: MultiAgentAdapter, make: MakeTransform, agents: Collection[Agent] | None) -> None:
        super().__init__(inner)
        self._make = make
        self._agents = agents
        self._transform = cache(self._new_transform)

    def reset(self, seed: int | None, **keywords: Any) -> None:
        super().reset(seed, **keywords)
        self._actions: dict[Agent, Any] = {}  # each agent's last, and its reward since
        self._rewards: dict[Agent, float] = {}

    def act(self, actions: dict[Agent, Any]) -> None:
        super().act(actions)
        self._actions |= actions
        self._rewards |= dict.fromkeys(actions, 0.0)

    def observe(self) -> Turn:
        turn = super().observe()
        for agent, reward in turn.rewards.items():
            self._rewards[agent] = self._rewards.get(agent, 0.0) + float(reward)
        shown = turn.showing({agent: self._shown(agent, obs) for agent, obs in turn.seen.items()})
        for agent, each in shown.observations.items():
            if each.mask is None and (mask := _lost_mask(turn.observations[agent].obs, each.obs)) is not None:
                shown.observations[agent] = each._replace(mask=mask)
        return shown

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self._transform(agent).space, super().spaces(agent)[1]

    def _new_transform(self, agent: Agent) -> Transform:
        observations, actions = self._wrapped.spaces(agent)
        if self._agents is None or agent in self._agents:
            return self._make(observations, actions)
        return _Same(observations, actions)

    def _shown(self, agent: Agent, obs: Any) -> Any:
        transform = self._transform(agent)
        transform.info = self.last_infos.get(agent, {})
        return transform(obs, self._actions.get(agent), self._rewards.get(agent, 0.0))
