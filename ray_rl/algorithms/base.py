"""What an algorithm, or an extension of one, gives the engine: parts, extra columns, a loss and hooks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ray_rl.algorithms.drawn import DrawnSteps
from ray_rl.algorithms.networks import Networks
from ray_rl.algorithms.parts import ACTOR, Actor, Parts
from ray_rl.algorithms.update import Update
from ray_rl.backends.base import Array
from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.run_defaults import FIRST_GAMMA
from ray_rl.config.settings import Settings
from ray_rl.config.values import Schedule
from ray_rl.core import Episode, Fragment, Metrics, Tree
from ray_rl.core.columns import ExtraColumn
from ray_rl.core.errors import ConfigError
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.exploration import ExplorationSpec
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.spaces.actions import Actions

DEFAULT_TAU = 0.005
SCALED_BONUS = "scaled_bonus"


class Extension:
    """Parts, columns, hooks and a loss that any algorithm can take on, by listing it in `Algorithm.extensions`.

    It keeps no state of its own: whatever it learns is in its parts, which are checkpointed with the policy.
    """

    reports: tuple[str, ...] = ()
    """The names of the numbers that `loss` returns for the results."""

    scheduled: ClassVar[tuple[str, ...]] = ()
    """The settings that may be schedules. `update.coefficients` has their current values."""

    final_observations: ClassVar[bool] = False
    """Whether runners and replay keep the observation that a terminated episode ends with, like a truncated one's."""

    noiseless_every: int | None = None
    """One training episode in this many is played without exploring, as a trained policy acts, and `after_episodes`
    finds it marked `noiseless`. Only a replay learns from its steps. It needs a single agent."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def parts(self, action_space: Any) -> Parts:
        """The networks, variables and coefficients, by name."""
        return {}

    def extra_columns(self) -> dict[str, ExtraColumn]:
        """What to keep of each step besides the usual, by name. Fragments and batches have it under "extra"."""
        return {}

    def summed_columns(self) -> Collection[str]:
        """With replay: the extra columns that a batch also has under "summed", discounted and summed as rewards are."""
        return ()

    def scaled_alike(self) -> Sequence[Collection[str]]:
        """With replay: groups of columns of "obs" that share their statistics, as when `relabel` swaps their values."""
        return ()

    def fit_to_env(self, env: EnvInfo, module_spec: ModuleSpec) -> dict[str, Any]:
        """New values for settings that depend on the env. It raises `ConfigError` if the env or the model will not do.

        It runs in the driver at each start, before the other hooks. `env.source.make(0, 0)` makes an env.
        """
        return {}

    def relabel(self, drawn: DrawnSteps, rng: np.random.Generator) -> dict[str, Tree]:
        """With replay: replacements for "obs", "reward" or "terminated" of `drawn.steps`, before targets are summed.

        What is stored does not change. A step that really terminated stays terminal, unless `final_observations`
        has kept its successor.
        """
        return {}

    def annotate(self, steps: Mapping[str, Tree], networks: Networks) -> dict[str, Tree]:
        """Columns to add or replace, in NumPy, with the networks at hand.

        Without replay, `steps` is a fragment's `Steps`, before `columns` reads them. With it, `steps` is a batch:
        "inputs", "next_inputs", "action", "extra", "valid", and the n-step "reward" and "discount", which are over
        "span" steps. Either way, the inputs are normalised, and rewards are in the env's units.

        A column "scaled_bonus" is added to the rewards once they have been scaled, and has no part in their scale. So
        its size need not depend on the env's units.
        """
        return {}

    def adjust_columns(self, columns: Mapping[str, Tree], values: Mapping[str, Any]) -> dict[str, Tree]:
        """Without replay: columns to add to, or replace among, those that `columns` gave, such as the "advantage".

        `values` has the coefficients and variables, by part.
        """
        return {}

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        """Columns to add to, or replace in, a whole training batch, in NumPy. A loss's noise is drawn here."""
        return {}

    def loss(self, update: Update) -> dict[str, Array]:
        """The `reports`, and a "total_loss" that is added to the algorithm's."""
        return {}

    def resting_parts(self, step: int) -> Collection[str]:
        """The parts that do not learn in this gradient step, counted from 1. Their targets still move."""
        return ()

    def after_update(self, metrics: Metrics, values: Mapping[str, Any]) -> dict[str, Any]:
        """New values for coefficients and variables, by part, given their current `values`.

        It runs after each training batch, or with replay after 1 to 16 gradient steps. `metrics` has their number, as
        "gradient_steps", and the mean of each report that any of them gave.
        """
        return {}

    def after_episodes(
        self, episodes: Sequence[Episode], metrics: Metrics, values: Mapping[str, Any]
    ) -> dict[str, Any]:
        """As `after_update`, but given the training episodes that have ended since it last ran, if any have.

        It follows an update, whose `metrics` are as results show them. An episode's `info` has its `info_metrics`.
        """
        return {}


class Algorithm(Extension, ABC):
    """A loss, and the parts that it trains. There is one instance for each policy.

    The classes that `settings_type` extends choose the pipeline: where steps come from, what stores them, and when.
    """

    settings_type: ClassVar[type[Settings]]
    """The class of `self.settings`."""

    reports: tuple[str, ...] = ("total_loss",)

    exploration: ClassVar[str | None] = None
    """Which of the `scheduled` settings is a greedy actor's epsilon, or a deterministic one's noise."""

    initial_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that only say where something learned starts, so that a restore refuses to change them."""

    falling_rates: ClassVar[Mapping[str, Schedule]] = {}
    """The defaults of `lr` and of other rates, for a policy that has `model.layer_norm`, no images and no `lr`."""

    def __init__(self, settings: Any) -> None:
        """A `gamma` that is left out follows the episodes' length. `self.settings` always has its current value."""
        if settings.gamma is None:
            settings = settings.model_copy(update={"gamma": FIRST_GAMMA})
        super().__init__(settings)

    @abstractmethod
    def loss(self, update: Update) -> dict[str, Array]:
        """The `reports`, of which "total_loss" is minimised. With replay, also "td_error", `[t, b]`."""

    def parts(self, action_space: Any) -> Parts:
        """An `Actor` named "actor", any `Critics` named "critic", and other parts under names of your choice.

        Left out: an actor with a target network if there is a replay, and otherwise one with a value head.
        """
        if isinstance(self.settings, ReplaySettings):
            return {ACTOR: Actor(target=True)}
        return {ACTOR: Actor(value=True)}

    def extensions(self) -> Sequence[Extension]:
        """Those that combine with this algorithm. Their hooks run after its own, in this order."""
        return ()

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        """Without replay: what the loss reads for each step, `[T, lanes, ...]`, besides the module's inputs."""
        raise NotImplementedError

    def target_update(self) -> tuple[int, float]:
        """The gradient steps between updates of the target networks, and how far each update moves them."""
        if not isinstance(self.settings, ReplaySettings):
            raise ConfigError(
                f"{type(self).__name__} has a part with a target but no replay, so it needs a target_update method.",
                "algorithm",
            )
        every = self.settings.target_update_interval
        if self.settings.tau is not None:
            return every, self.settings.tau
        return every, 1 - (1 - DEFAULT_TAU) ** every

    @property
    def learns_values(self) -> bool:
        """Whether `columns` reads a fragment's rewards and values."""
        return not isinstance(self.settings, ReplaySettings)

    def exploration_spec(self) -> ExplorationSpec:
        """How training runners explore, beyond what the actor and `exploration` say."""
        return ExplorationSpec()

    def lr_kl_target(self, actions: Actions, *, recurrent: bool) -> float | None:
        """If `lr` is left out, it falls while a batch's "mean_kl_loss" is above this. With None it stays fixed."""
        return None

    def fixed_settings(self, *, recurrent: bool) -> dict[str, Any]:
        """Settings that decide what the network's outputs mean, so that a restore must not change them."""
        return {}

    def derived_settings(self, actions: Actions) -> dict[str, Any]:
        """The values that the loss uses for settings whose default depends on the actions, schedules included."""
        return {}

    def unsupported_actions(self, action_space: Any, needs: str, others: str) -> ConfigError:
        """The error for `parts` to raise: this algorithm `needs` other actions, and the `others` would work."""
        problem = f"{type(self).__name__} needs {needs}, but the action space is {action_space}."
        return ConfigError(f"{problem} Use {others}.", "algorithm")
