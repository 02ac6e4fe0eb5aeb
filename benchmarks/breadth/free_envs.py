"""Envs that cost next to nothing, in any spaces, so that a run's time is all its own."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

_EPISODE_STEPS = 100
_OBSERVATIONS = 128  # that are drawn once, and shown in turn


def _box(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,))


def _mixed(parts: int) -> spaces.Dict:
    return spaces.Dict({f"part{i}": _box(2) if i % 2 else spaces.Discrete(4) for i in range(parts)})


def _goal(size: int) -> spaces.Dict:
    return spaces.Dict({key: _box(size) for key in ("observation", "achieved_goal", "desired_goal")})


SPACES = {
    "Box": _box,
    "Discrete": spaces.Discrete,
    "MultiDiscrete": lambda parts: spaces.MultiDiscrete([4] * parts),
    "Uneven": lambda parts: spaces.MultiDiscrete([2 + i % 5 for i in range(parts)]),
    "MultiBinary": spaces.MultiBinary,
    "Dict": _mixed,
    "Goal": _goal,
}


def _space(given: tuple[str, int]) -> Any:
    kind, size = given
    return SPACES[kind](size)


class Free(gym.Env):
    """`observations` and `actions` are each a kind of space and its size."""

    def __init__(self, config: Any) -> None:
        self.observation_space = _space(config.get("observations", ("Box", 4)))
        self.action_space = _space(config.get("actions", ("Discrete", 2)))
        self.observation_space.seed(0)
        self._observations = [self.observation_space.sample() for _ in range(_OBSERVATIONS)]
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._observations[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        obs = self._observations[self._steps % _OBSERVATIONS]
        reward = (
            self.compute_reward(obs["achieved_goal"], obs["desired_goal"], {}) if self._has_goal else self._steps % 2
        )
        return obs, float(reward), False, self._steps % _EPISODE_STEPS == 0, {"cost": 1.0}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return -(np.abs(achieved_goal - desired_goal).max(-1) > 0.1).astype(float)

    @property
    def _has_goal(self) -> bool:
        return isinstance(self._observations[0], dict) and "desired_goal" in self._observations[0]


class FreeAgents(ParallelEnv):
    metadata: ClassVar[dict[str, Any]] = {}

    def __init__(self, config: Any) -> None:
        self.possible_agents = [f"agent{number}" for number in range(config["agents"])]
        self._observation_space = _box(4)
        self._action_space = spaces.Discrete(2)
        self._obs = {agent: self._observation_space.sample() for agent in self.possible_agents}
        self._steps = 0

    def observation_space(self, agent: str) -> Any:
        return self._observation_space

    def action_space(self, agent: str) -> Any:
        return self._action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self.agents = list(self.possible_agents)
        return dict(self._obs), {agent: {} for agent in self.agents}

    def step(self, actions: Any) -> tuple[Any, ...]:
        self._steps += 1
        agents = self.agents
        truncated = self._steps % _EPISODE_STEPS == 0
        if truncated:
            self.agents = []
        rewards = dict.fromkeys(agents, float(self._steps % 2))
        infos: dict[str, Any] = {agent: {} for agent in agents}
        return dict(self._obs), rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, truncated), infos
