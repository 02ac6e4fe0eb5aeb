"""The presets that change what each agent observes. They work alike with one agent and with several."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ray_rl.core.errors import ConfigError
from ray_rl.envs.multi_agent import AdapterWrapper, Agent, MultiAgentAdapter, Turn, adapter_for

_MOST_STEPS = 10_000
_MASK = "action_mask"


class Transform(ABC):
    """What one agent is shown, given what it has seen and done. `space` is that of the results."""

    space: Any

    @abstractmethod
    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        """`action` and `reward` led to `obs`. At the agent's first observation, `action` is None."""


MakeTransform = Callable[[Any, Any], Transform]  # from an agent's observation and action spaces


def frame_stack(env: Any, *, num_frames: int = 4) -> Any:
    return transformed(env, partial(_FrameStack, _steps("num_frames", num_frames, least=1)))


def previous_steps(env: Any, *, actions: int = 1, rewards: int = 1) -> Any:
    return transformed(env, partial(_PreviousSteps, _steps("actions", actions), _steps("rewards", rewards)))


def flatten(env: Any, *, agents: Collection[Agent] | None = None) -> Any:
    return transformed(env, _Flatten, agents)


def transformed(env: Any, make: MakeTransform, agents: Collection[Agent] | None = None) -> Any:
    """With `agents`, the others see what they did before."""
    adapter = adapter_for(env)
    if agents is not None and not adapter:
        raise ConfigError("was given agents, but the env has only one.")
    known = getattr(adapter.env, "possible_agents", None) if adapter else None
    for agent in agents or ():
        if known and agent not in known:
            raise ConfigError(f"was given the agent {agent!r}, but the env's are {list(known)}.")
    return _EachAgent(adapter, make, agents) if adapter else _OneAgent(env, make)


def _steps(name: str, count: Any, least: int = 0) -> int:
    if not (isinstance(count, int | np.integer) and least <= count <= _MOST_STEPS):
        raise ConfigError(f"needs {name} from {least} to {_MOST_STEPS:,}, not {count!r}.")
    return int(count)


def _lost_mask(obs: Any, shown: Any) -> Any:
    """The observation's action mask, if `shown` no longer has it. It is then passed on as one from the info."""
    return obs.get(_MASK) if isinstance(obs, Mapping) and not (isinstance(shown, Mapping) and _MASK in shown) else None


class _FrameStack(Transform):
    """The last few observations, oldest first, joined along their last axis. Those before the first are zero."""

    def __init__(self, count: int, observations: Any, actions: Any) -> None:
        if not (isinstance(observations, spaces.Box) and observations.shape):
            raise ConfigError(f"needs Box observations, not {observations}.")
        blank = np.zeros_like(observations.low)
        low, high = np.minimum(observations.low, blank), np.maximum(observations.high, blank)
        self.space = spaces.Box(np.tile(low, count), np.tile(high, count), dtype=blank.dtype.type)
        self._blanks, self._frames = [blank] * count, deque([blank], count)

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        if action is None:
            self._frames.extend(self._blanks)
        self._frames.append(np.array(obs, self.space.dtype))
        return np.concatenate(self._frames, -1)


class _PreviousSteps(Transform):
    """A Dict of the observation, or of its own keys, and the last few actions (flattened) and rewards, oldest first."""

    def __init__(self, action_count: int, reward_count: int, observations: Any, actions: Any) -> None:
        shapes = {"prev_actions": (action_count, spaces.flatdim(actions)), "prev_rewards": (reward_count, 1)}
        self._past: dict[str, Any] = {key: np.zeros(shape, np.float32) for key, shape in shapes.items() if shape[0]}
        self._actions, self._has_keys = actions, isinstance(observations, spaces.Dict)
        added = {key: spaces.Box(-np.inf, np.inf, (past.size,)) for key, past in self._past.items()}
        self.space = spaces.Dict([*self._keyed(observations).items(), *added.items()])

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        for key, past in self._past.items():
            if action is None:
                past[:] = 0.0
            else:
                past[:-1] = past[1:]
                past[-1] = spaces.flatten(self._actions, action) if key == "prev_actions" else reward
        return {**self._keyed(obs), **{key: past.flatten() for key, past in self._past.items()}}

    def _keyed(self, obs: Any) -> Any:
        return obs if self._has_keys else {"observation": obs}


class _Flatten(Transform):
    """One float32 vector, with choices one-hot."""

    def __init__(self, observations: Any, actions: Any) -> None:
        try:
            size = spaces.flatdim(observations)
        except (NotImplementedError, ValueError):
            raise ConfigError(
                f"cannot flatten the text or lists in {observations}. The model needs no wrapper."
            ) from None
        self._observations, self.space = observations, spaces.Box(-np.inf, np.inf, (size,))

    def __call__(self, obs: Any, action: Any, reward: float) -> Any:
        return np.asarray(spaces.flatten(self._observations, obs), np.float32)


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
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs, info = self._shown(obs, action, float(reward), info)
        return obs, reward, terminated, truncated, info

    def _shown(self, obs: Any, action: Any, reward: float, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        shown = self._transform(obs, action, reward)
        return shown, info if (mask := _lost_mask(obs, shown)) is None else info | {_MASK: mask}


class _EachAgent(AdapterWrapper):
    def __init__(self, inner: MultiAgentAdapter, make: MakeTransform, agents: Collection[Agent] | None) -> None:
        super().__init__(inner)
        self._transform = cache(
            lambda agent: (make if agents is None or agent in agents else _Same)(*inner.spaces(agent))
        )

    def reset(self, seed: int | None) -> None:
        super().reset(seed)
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
            if (mask := _lost_mask(turn.observations[agent].obs, each.obs)) is not None:
                shown.observations[agent] = each._replace(mask=mask)
        return shown

    def spaces(self, agent: Agent) -> tuple[Any, Any]:
        return self._transform(agent).space, super().spaces(agent)[1]

    def _shown(self, agent: Agent, obs: Any) -> Any:
        return self._transform(agent)(obs, self._actions.get(agent), self._rewards.get(agent, 0.0))
