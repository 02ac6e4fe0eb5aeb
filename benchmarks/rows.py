"""The work that every side of the speed benchmark does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from examples.memory_envs import cartpole_without_velocities

LSTM_SIZE = 64
SEQUENCE = 16
LR = 3e-4
NATURE_CNN = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # channels, kernel, stride
SAC_FRAGMENT = 4  # steps between rounds of updates
SAC_WAIT = 256  # steps before the first round


@dataclass(frozen=True)
class Row:
    """Synchronous PPO, except for `sac`. `batch` counts an iteration's env steps and `minibatch` agent steps."""

    name: str
    make_env: Callable[[], Any]
    hiddens: tuple[int, ...]
    envs: int = 64
    batch: int = 4096
    minibatch: int = 512
    epochs: int = 4
    warm_up: int = 3  # iterations
    timed: int = 20
    native: bool = False  # one vector env steps all the CartPoles, as arrays

    @property
    def shared(self) -> bool:
        """Whether the policy and the value have one tower."""
        return self.name in ("lstm", "pixels")


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


def pendulum() -> gym.Env:
    return gym.make("Pendulum-v1")


def spread() -> Any:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


def pong() -> gym.Env:
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    env = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)
    return wrappers.TransformObservation(
        env, lambda frames: np.stack(frames, -1), gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    )


ROWS = {
    row.name: row
    for row in (
        Row("mlp", cartpole, (64, 64), timed=30),
        Row("native", cartpole, (64, 64), timed=60, native=True),
        Row("native256", cartpole, (64, 64), envs=256, batch=16_384, minibatch=2048, timed=30, native=True),
        Row("lstm", cartpole_without_velocities, (64,), timed=10),
        Row("multi", spread, (64, 64), envs=16, batch=2048, warm_up=1, timed=4),
        Row("pixels", pong, (512,), envs=8, batch=1024, minibatch=256, warm_up=1, timed=2),
        Row("sac", pendulum, (256, 256), envs=1, batch=128, minibatch=256, epochs=1, warm_up=2, timed=4),
    )
}
