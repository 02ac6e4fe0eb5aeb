"""Envs on which the right settings are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Patience(gym.Env):
    """The first of two steps pays 1 for action 0, and the second pays 3 if the first was action 1.

    A discount of 0 takes the 1, and the default waits for the 3. With a `fault`, every step raises.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, api_key=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first = None
        return 0, {}

    def step(self, action):
        if self.fault:
            raise RuntimeError("the simulator is down")
        if self.first is None:
            self.first = action
            return 1, float(action == 0), False, False, {}
        return 1, 3.0 * self.first, True, False, {}


class Locked(Patience):
    """It needs its key, and pays `prize` in every step."""

    def __init__(self, api_key, prize):
        assert api_key == "hunter2-8f3k29d"
        super().__init__()
        self.prize = prize

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.prize, *rest


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Noise(gym.Env):
    """No action matters."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.np_random.normal(), True, False, {}
