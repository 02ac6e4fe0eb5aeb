"""What a learner needs from an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ray_rl.backends import Array
from ray_rl.config.settings import Settings
from ray_rl.config.values import Size
from ray_rl.fragment import Fragment
from ray_rl.modules.network import Network
from ray_rl.tree import Tree

Batch = dict[str, Tree]  # sequences, `[t, b, ...]`, with "valid", and "state" `[b, ...]` at their start


class OnPolicySettings(Settings):
    train_batch_size: Size = 2048
    """Env steps sampled for each iteration, rounded up so that every env takes the same number."""

    minibatch_size: Size | None = None
    """Agent steps in one gradient step, at most. Left out: 256."""

    num_epochs: Size | None = None
    """Passes over each training batch. Left out: 10, or 4 when there are images."""

    normalize_rewards: bool = True
    """Learn from rewards divided by the running size of the discounted return. Results report the env's own."""


class Algorithm(ABC):
    """One instance for each policy."""

    settings_type: ClassVar[type[OnPolicySettings]]
    scheduled: ClassVar[tuple[str, ...]]  # its settings that may be schedules
    reports: ClassVar[tuple[str, ...]]  # the keys of the loss's statistics

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.adapted: dict[str, float] = {}  # coefficients that it tunes itself; they are checkpointed

    @abstractmethod
    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        """What the loss reads for each step, `[T, lanes, ...]`, besides the module's inputs."""

    @abstractmethod
    def loss(self, network: Network, weights: Tree, batch: Batch, coefficients: dict[str, Array]) -> tuple[Array, Tree]:
        """The loss and its statistics. `coefficients` has the current scheduled and adapted values."""

    def prepare(self, batch: Batch) -> Batch:
        """Work on the whole training batch, in NumPy, before it is cut into minibatches."""
        return batch

    def adapt(self, statistics: dict[str, float]) -> dict[str, float]:
        """The adapted coefficients for the next iteration."""
        return self.adapted
