"""The base of every algorithm: what it declares that it needs, and the loss that it supplies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ray_rl.algorithms.update import Update
from ray_rl.backends.base import Array
from ray_rl.config.settings import Settings
from ray_rl.config.values import Schedule
from ray_rl.core import Fragment, Metrics, Tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.weights import LOSS_WEIGHTS
from ray_rl.modules.exploration import ExplorationSpec
from ray_rl.modules.heads import Heads
from ray_rl.modules.spaces.actions import Actions

ALL_WEIGHTS = ""  # the parameter group that has every weight
DEFAULT_TAU = 0.005


class Algorithm(ABC):
    """A loss, and a declaration of what it needs from the engine. There is one instance for each policy.

    The `loop` decides when runners sample. An "on_policy" batch is made from fresh fragments and `columns`; a "replay"
    batch is drawn from a buffer, and comes with a target network; an "offline" batch is made like the first, from
    recorded episodes. Critics are declared in `heads`.
    """

    settings_type: ClassVar[type[Settings]]
    loop: ClassVar[str] = "synchronous"  # or "asynchronous"
    batch_kind: ClassVar[str]  # "on_policy", "replay" or "offline". Left out: what `settings_type` is for
    distributed_replay: ClassVar[bool] = False  # as in Ape-X: replay in actors, and runners that explore differently
    reports: ClassVar[tuple[str, ...]] = ("total_loss",)  # the numbers that `loss` returns for results
    scheduled: ClassVar[tuple[str, ...]] = ()  # settings that may be schedules; `update.coefficients` has their values
    exploration: ClassVar[str | None] = None  # which of those sets how much runners explore
    initial_settings: ClassVar[tuple[str, ...]] = ()  # those that only set where something learned starts
    # Each parameter group, named by the start of its weights' paths, and the setting that is its learning rate.
    learning_rates: ClassVar[dict[str, str]] = {ALL_WEIGHTS: "lr"}
    annealed_lr: ClassVar[Schedule | None] = None  # the default `lr` of a recurrent policy with Gaussian actions

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        default = getattr(getattr(cls, "settings_type", None), "default_batch_kind", None)
        if default and "batch_kind" not in vars(cls):
            cls.batch_kind = default
        has_own_weights = cls.init_weights is not Algorithm.init_weights
        if has_own_weights and not cls.learning_rates.keys() & {ALL_WEIGHTS, LOSS_WEIGHTS}:
            cls.learning_rates = cls.learning_rates | {LOSS_WEIGHTS: "lr"}

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.adapted: dict[str, float] = {}  # coefficients that `adapt` tunes; they are checkpointed

    @abstractmethod
    def loss(self, update: Update) -> dict[str, Array]:
        """The `reports`, of which "total_loss" is minimised. With replay, also "td_error", `[t, b]`."""

    def heads(self, action_space: Any) -> Heads:
        """What the network must output. Raise `unsupported_actions` for a space that the algorithm cannot learn."""
        return Heads(value=self.batch_kind != "replay")

    @property
    def learns_values(self) -> bool:
        """Whether `columns` reads a fragment's rewards and values."""
        return self.batch_kind != "replay"

    def exploration_spec(self) -> ExplorationSpec:
        """How training runners explore, beyond what `heads` and `exploration` say."""
        return ExplorationSpec()

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        """Without replay: what the loss reads for each step, `[T, lanes, ...]`, besides the module's inputs."""
        raise NotImplementedError(f"{type(self).__name__} does not learn from replay, so it needs a columns method")

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        """Columns to add to, or replace in, a whole training batch. They are computed in NumPy."""
        return {}

    def init_weights(self) -> dict[str, np.ndarray]:
        """Weights that belong to the loss, such as SAC's temperature. Without a rate of their own, they have `lr`."""
        return {}

    def fixed_settings(self, *, recurrent: bool) -> dict[str, Any]:
        """Settings that decide what the network's outputs mean, so that a restore must not change them."""
        return {}

    def groups_to_update(self, step: int) -> tuple[str, ...]:
        """The parameter groups that learn in this gradient step, counted from 1."""
        return tuple(self.learning_rates)

    def target_update(self) -> tuple[int, float] | None:
        """The gradient steps between updates of the target network, and their tau. None if there is no target."""
        if self.batch_kind != "replay":
            return None
        every, tau = self.settings.target_update_interval, self.settings.tau
        return every, 1 - (1 - DEFAULT_TAU) ** every if tau is None else tau

    def adapt(self, metrics: Metrics) -> dict[str, float]:
        """The adapted coefficients for the next training batch."""
        return self.adapted

    def unsupported_actions(self, action_space: Any, needs: str, others: str) -> ConfigError:
        problem = f"{type(self).__name__} needs {needs}, but the action space is {action_space}."
        if isinstance(action_space, spaces.Dict | spaces.Tuple):
            problem += " Its Q-function is over one kind of action, where a Dict or a Tuple has several."
            others = "PPO, APPO or IMPALA"
        return ConfigError(f"{problem} Use {others}.", "algorithm")
