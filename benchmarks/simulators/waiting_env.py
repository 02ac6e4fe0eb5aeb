"""CartPole, as if each step were a call to a simulator elsewhere. It is all that the envs' processes import."""

import os
import random
import time
from typing import Any

import gymnasium as gym

WAIT_S = 0.02
WAITS = ("even", "uneven steps", "one slow env")


class WaitingCartPole(gym.Wrapper):
    """With `uneven steps`, waits are exponential with the same mean. The `one slow env` waits ten times as long."""

    def __init__(self, config: Any) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.pid = os.getpid()
        waits = config.get("waits", "even")
        self._is_uneven = waits == "uneven steps"
        self._wait_s = 10 * WAIT_S if waits == "one slow env" and config.vector_index == 0 else WAIT_S

    def step(self, action: Any) -> Any:
        time.sleep(random.expovariate(1 / self._wait_s) if self._is_uneven else self._wait_s)
        return self.env.step(action)
