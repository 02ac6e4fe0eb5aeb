"""Envs whose numbers are awkward: one task in any units, and CartPole with a glitch."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Chase(gym.Env):
    """Move along a line to a goal, and stay there. Each step costs the distance that is left.

    Observations and rewards are multiplied by their scale, and then shifted. Every episode has the same length, so
    neither changes which policy is best.
    """

    LENGTH = 20
    SPEED = 0.2

    def __init__(
        self,
        continuous: bool = False,
        obs_scale: float | list[float] = 1,
        obs_shift: float | list[float] = 0,
        reward_scale: float = 1,
        reward_shift: float = 0,
    ) -> None:
        self._continuous = continuous
        self._obs_scale = np.array(obs_scale)
        self._obs_shift = np.array(obs_shift)
        self._reward_scale = reward_scale
        self._reward_shift = reward_shift
        self.observation_space = spaces.Box(self._in_units([-1, -1]), self._in_units([1, 1]))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._position, self._goal = self.np_random.uniform(-1, 1, 2).tolist()
        self._steps = 0
        return self._in_units([self._position, self._goal]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        push = float(action[0]) if self._continuous else int(action) - 1
        self._position = min(max(self._position + self.SPEED * push, -1), 1)
        self._steps += 1
        reward = self._reward_shift - self._reward_scale * abs(self._goal - self._position)
        return self._in_units([self._position, self._goal]), reward, False, self._steps == self.LENGTH, {}

    def best_action(self, _observation: np.ndarray) -> Any:
        push = min(max((self._goal - self._position) / self.SPEED, -1), 1)
        return np.array([push], np.float32) if self._continuous else round(push) + 1

    def _in_units(self, values: list[float]) -> np.ndarray:
        return (self._obs_scale * values + self._obs_shift).astype(np.float32)


class GlitchingCartPole(gym.Wrapper):
    """One step of the whole process has a `reward` of a million, or an `observation` with such a speed."""

    GLITCH_AT = 3000
    steps = 0  # of all its copies

    def __init__(self, glitch: str | None = None) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self._glitch = glitch

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        GlitchingCartPole.steps += 1
        if GlitchingCartPole.steps == self.GLITCH_AT:
            if self._glitch == "reward":
                reward = 1e6
            if self._glitch == "observation":
                observation[1] = 1e6
        return observation, reward, terminated, truncated, info
