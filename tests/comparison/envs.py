"""An env whose means are known, and rules to play it."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Market(gym.Env):
    """One step. Holding (0) pays the day's luck, which is normal with a deviation of 10 about any `level` option.
    Trading (1) also pays a gain that is exponential with a mean of 1, and costs a `fee` of 2. It succeeds if the gain
    is above log 2, which is half the time.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, bonus=0.0, render_mode=None):
        self.bonus = bonus
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = self.np_random.normal((options or {}).get("level", 0), 10)
        self.gain = self.np_random.exponential()
        self.earned = 0.0
        return np.float32([self.luck]), {}

    def step(self, action):
        self.earned = action * self.gain
        info = {"pid": os.getpid(), "length": 7}
        if action:
            info |= {"fee": 2, "is_success": self.gain > np.log(2)}
        return np.float32([self.luck]), self.luck + self.earned + self.bonus, True, False, info

    def render(self):
        """Grey, brighter by 30 for each unit that trading has gained."""
        return np.full((32, 48, 3), min(20 + 30 * self.earned, 255), np.uint8)


class Unseeded(Market):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)), options=options)


class Unseen(Market):
    def render(self):
        return None


def hold(observation):
    return 0


def trade(observation):
    return 1


RULES = {"trade": trade, "hold": hold}


def draws(seed):
    """The luck and the gain of a scenario."""
    env = Market()
    env.reset(seed=int(seed))
    return env.luck, env.gain
