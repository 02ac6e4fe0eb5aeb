"""An env whose action is a Dict of a choice and a Box."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Workshop(gym.Env):
    """Each of ten jobs names a tool and a spot. A step pays up to 0.1 for using that tool near that spot, and nothing
    for another tool. The best return is 1, and acting at random earns about 0.1.
    """

    observation_space = spaces.Dict({"tool": spaces.Discrete(3), "spot": spaces.Box(0, 10, (2,))})
    action_space = spaces.Dict({"tool": spaces.Discrete(3), "spot": spaces.Box(0, 10, (2,))})

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.next_job(), {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        self.steps += 1
        nearness = max(1 - float(np.linalg.norm(action["spot"] - self.job["spot"])) / 8, 0)
        reward = 0.1 * nearness if action["tool"] == self.job["tool"] else 0.0
        return self.next_job(), reward, self.steps == 10, False, {}

    def next_job(self) -> dict:
        self.job = {"tool": int(self.np_random.integers(3)), "spot": self.np_random.uniform(1, 9, 2).astype(np.float32)}
        return self.job
