"""What a learner needs from an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from ray_rl.algorithms.update import Batch, Update
from ray_rl.backends import Array
from ray_rl.config.settings import Settings
from ray_rl.config.training import ReplaySettings
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import Fragment
from ray_rl.core.tree import Tree
from ray_rl.modules.actions import Actions
from ray_rl.modules.heads import Heads

ALL_WEIGHTS = ""  # the part that is all of the weights
DEFAULT_TAU = 0.005


class Algorithm(ABC):
    """A loss. Its `settings_type` chooses the flow that feeds it. There is one instance for each policy."""

    settings_type: ClassVar[type[Settings]]
    reports: ClassVar[tuple[str, ...]] = ("total_loss",)  # the numbers that the loss gives
    scheduled: ClassVar[tuple[str, ...]] = ()  # its settings that may be schedules
    exploration: ClassVar[str | None] = None  # the one of those that is the runners' level of exploration
    rates: ClassVar[dict[str, str]] = {
        ALL_WEIGHTS: "lr"
    }  # the parts that have optimisers of their own, and their settings

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.adapted: dict[str, float] = {}  # coefficients that it tunes itself; they are checkpointed

    def heads(self, action_space: Any) -> Heads:
        """What the network must give. It raises `unfit` for actions that the algorithm cannot learn."""
        return Heads(value=not isinstance(self.settings, ReplaySettings))

    @abstractmethod
    def loss(self, update: Update) -> dict[str, Array]:
        """The `reports`, of which "total_loss" is minimised. With replay, also "td_error", `[t, b]`."""

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        """On-policy: what the loss reads for each step, `[T, lanes, ...]`, besides the module's inputs."""
        raise NotImplementedError(f"{type(self).__name__} is on-policy, so it needs a columns method")

    def prepare(self, batch: Batch, actions: Actions, rng: np.random.Generator) -> Batch:
        """Work on a whole training batch in NumPy, such as drawing the noise that the loss needs."""
        return batch

    def init_weights(self) -> dict[str, np.ndarray]:
        """Weights that are the loss's own."""
        return {}

    def meaning(self, *, recurrent: bool) -> dict[str, Any]:
        """The settings that decide what the network's outputs mean, so that a restore cannot change them."""
        return {}

    def parts_due(self, step: int) -> tuple[str, ...]:
        """The parts that learn in this update, counted from 1."""
        return tuple(self.rates)

    def target_update(self) -> tuple[int, float] | None:
        """Every how many updates the target network moves, and how far. None if there is none."""
        if not isinstance(self.settings, ReplaySettings):
            return None
        every, tau = self.settings.target_update_interval, self.settings.tau
        return every, 1 - (1 - DEFAULT_TAU) ** every if tau is None else tau

    def adapt(self, statistics: dict[str, float]) -> dict[str, float]:
        """The adapted coefficients for the next training batch."""
        return self.adapted

    def unfit(self, action_space: Any, needs: str, others: str) -> ConfigError:
        return ConfigError(
            f"{type(self).__name__} needs {needs}, but the action space is {action_space}. Use {others}.", "algorithm"
        )
