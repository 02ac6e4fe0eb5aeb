"""Limits on costs, kept by Lagrange multipliers that a feedback rule sets (Stooke et al. 2020).

The policy maximises `reward - Σ multiplier * cost`. Each cost has a value of its own, so a new multiplier takes effect
at once, with no value to be learned again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from ray_rl.algorithms.base import Algorithm, Extension
from ray_rl.algorithms.crossq import CrossQ
from ray_rl.algorithms.multipliers import Controller
from ray_rl.algorithms.parts import Coefficient, ColumnValue, Parts, Variables
from ray_rl.algorithms.ppo import PPO
from ray_rl.algorithms.sac import SAC, PolicySample, stored_and_next_values
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.constraints import cost_name, multiplier_key
from ray_rl.config.offline import DatasetSettings
from ray_rl.core import Episode, Metrics, Tree
from ray_rl.core.columns import ExtraColumn, FromInfo
from ray_rl.core.errors import ConfigError
from ray_rl.envs.factory import EnvInfo
from ray_rl.modules.module_spec import ModuleSpec


class Limit(Extension, ABC):
    """One cost's limit. Its multiplier is a price, in the env's reward for each unit of the cost.

    The limit is for the policy as it will be used, whose cost can lie far to either side of the exploring policy's. So
    the multiplier follows episodes that are played without noise.
    """

    noiseless_every: int
    steps_to_respond: int  # the env steps that the policy takes to answer to a new multiplier

    def __init__(self, settings: Any, key: str, limit: float) -> None:
        super().__init__(settings)
        self.key = key
        self.limit = limit
        name = cost_name(key)
        self.column = f"{name}_cost"
        self.value = f"{name}_value"
        self.controller = f"{name}_controller"
        self.multiplier = multiplier_key(key)
        self.estimate = f"{name}_estimate"
        self.error = f"{name}_value_error"
        self.reports = (self.error,)

    def fit_to_env(self, env: EnvInfo, module_spec: ModuleSpec) -> dict[str, Any]:
        if env.multi_agent:
            raise ConfigError(
                f"constraints needs an env with a single agent to train in, but {env.source.name} has several, and "
                "nothing says whose actions an episode's cost is due to. Take the cost off their rewards in the env.",
                "constraints",
            )
        return {}

    def parts(self, action_space: Any) -> Parts:
        return {
            self.controller: Variables(Controller().to_arrays(), lr=None),
            self.multiplier: Coefficient(0.0),
            self.estimate: Coefficient(0.0),
        }

    def extra_columns(self) -> dict[str, ExtraColumn]:
        return {self.column: FromInfo(self.key, default=0.0)}

    def after_episodes(
        self, episodes: Sequence[Episode], metrics: Metrics, values: Mapping[str, Any]
    ) -> dict[str, Any]:
        controller = Controller.from_arrays(values[self.controller])
        if exploring := [episode for episode in episodes if not episode.noiseless]:
            pace = self._pace(exploring, 1 - 1 / self.noiseless_every)
            controller = controller.after_exploring(self._costs(exploring), self.limit, pace)
        if noiseless := [episode for episode in episodes if episode.noiseless]:
            par = self.par(metrics)
            if not 0 < par < math.inf:  # nothing was learned in this batch
                par = controller.par
            pace = self._pace(noiseless, 1 / self.noiseless_every)
            controller = controller.after_noiseless(self._costs(noiseless), self.limit, pace, par)
        return {
            self.controller: controller.to_arrays(),
            self.multiplier: controller.multiplier(self.limit),
            self.estimate: controller.cost,
        }

    def _costs(self, episodes: Sequence[Episode]) -> list[float]:
        return [episode.info[self.key] for episode in episodes]

    def _pace(self, episodes: Sequence[Episode], share: float) -> float:
        """How much of the policy's time to respond these episodes stand for, which are this `share` of all."""
        return sum(episode.length for episode in episodes) / share / self.steps_to_respond

    @abstractmethod
    def par(self, metrics: Metrics) -> float:
        """The size of the errors in the reward's value over that of the errors in the cost's, in the env's units."""

    def scaled_price(self, multiplier: Array, batch: Mapping[str, Tree]) -> Array:
        """The multiplier between the scaled reward and the scaled cost, for each step."""
        return multiplier * batch["units"][self.column] / batch["units"]["reward"]


class LimitOnAdvantages(Limit):
    """For PPO and APPO: `A = A_reward - multiplier * A_cost`, each by the algorithm's own estimator."""

    noiseless_every = 8
    steps_to_respond = 2048

    def __init__(self, settings: Any, key: str, limit: float) -> None:
        super().__init__(settings, key, limit)
        self.reward_error = f"{cost_name(key)}_reward_error"
        self.reports = (self.error, self.reward_error)

    def parts(self, action_space: Any) -> Parts:
        return super().parts(action_space) | {self.value: ColumnValue(self.column)}

    def adjust_columns(self, columns: Mapping[str, Tree], values: Mapping[str, Any]) -> dict[str, Tree]:
        price = self.scaled_price(values[self.multiplier], columns)
        return {"advantage": columns["advantage"] - price * columns["valued"][self.column]["advantage"]}

    def loss(self, update: Update) -> dict[str, Array]:
        ops = update.ops
        batch = update.batch
        error = update.parts[self.value].now - batch["valued"][self.column]["value_target"]
        reward_error = update.policy.now["vf_preds"] - batch["value_target"]
        return {
            "total_loss": self.settings.vf_loss_coeff * update.mean(error * error),
            self.error: update.mean(ops.abs(error) * batch["units"][self.column]),
            self.reward_error: update.mean(ops.abs(reward_error) * batch["units"]["reward"]),
        }

    def par(self, metrics: Metrics) -> float:
        return metrics[self.reward_error] / metrics[self.error] if metrics[self.error] else 0.0


class LimitOnCritics(Limit):
    """For SAC and CrossQ: the actor maximises `Q_reward - multiplier * Q_cost`, and its entropy.

    A cost has one Q-function, with no twin. Whatever bias it has, the measured episodes make up for.
    """

    noiseless_every = 4
    steps_to_respond = 512

    def __init__(self, settings: Any, key: str, limit: float, *, target: bool) -> None:
        super().__init__(settings, key, limit)
        self._target = target

    def parts(self, action_space: Any) -> Parts:
        value = ColumnValue(self.column, lr="critic_lr", target=self._target)
        return super().parts(action_space) | {self.value: value}

    def loss(self, update: Update) -> dict[str, Array]:
        ops = update.ops
        batch = update.batch
        following = PolicySample(update, update.policy.next, "next_noise")
        (q,), next_values = stored_and_next_values(update, self.value, following.box)
        target = batch["valued"][self.column]["reward"] + batch["discount"] * following.expected(next_values)
        error = (q - ops.stop_gradient(target)) * update.valid
        loss = update.td_loss(error)
        if "actor" in update.learning:
            policy = PolicySample(update, update.policy.now, "noise")
            cost = policy.expected(update.parts[self.value].values_for_actor(policy.box))
            loss = loss + update.mean(self.scaled_price(update.coefficients[self.multiplier], batch) * cost)
        return {"total_loss": loss, self.error: update.mean(ops.abs(error) * batch["units"][self.column])}

    def par(self, metrics: Metrics) -> float:
        return metrics["mean_td_error"] / metrics[self.error] if metrics[self.error] else 0.0


def limits_for(algorithm: Algorithm) -> list[Extension]:
    """One for each cost in the algorithm's `constraints`."""
    settings = algorithm.settings
    limits = settings.cost_limits.items()
    if not limits:
        return []
    name = type(algorithm).__name__
    if isinstance(settings, DatasetSettings):
        problem = f"constraints follows the costs of episodes as they are played, but {name} learns from a dataset"
        raise ConfigError(f"{problem}. To measure a cost in evaluation, list it in info_metrics.", "constraints")
    if isinstance(algorithm, PPO):
        return [LimitOnAdvantages(settings, key, limit) for key, limit in limits]
    if isinstance(algorithm, SAC):
        target = not isinstance(algorithm, CrossQ)
        return [LimitOnCritics(settings, key, limit, target=target) for key, limit in limits]
    problem = f"constraints needs PPO, APPO, SAC or CrossQ, but the algorithm is {name}, which has no value for a cost"
    raise ConfigError(f"{problem}. To measure a cost without limiting it, list it in info_metrics.", "constraints")
