"""The work that every side of the speed benchmark does."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym

from examples.memory_envs import cartpole_without_velocities


@dataclass(frozen=True)
class Row:
    """Synchronous PPO. Without an LSTM: two 64x64 tanh towers. With one: a shared 64 layer and an LSTM of 64."""

    make_env: Callable[[], gym.Env]
    lstm: bool = False
    envs: int = 64
    batch: int = 4096
    minibatch: int = 512
    epochs: int = 4
    sequence: int = 16
    lr: float = 3e-4

    @property
    def hiddens(self) -> list[int]:
        return [64] if self.lstm else [64, 64]


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


ROWS = {"mlp": Row(cartpole), "lstm": Row(cartpole_without_velocities, lstm=True)}
