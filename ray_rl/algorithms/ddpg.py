"""Deterministic policy gradients (Lillicrap et al. 2016). TD3 (Fujimoto et al. 2018) is the same loss with its three
additions switched on.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ray_rl.algorithms.base import DEFAULT_TAU, Algorithm
from ray_rl.algorithms.critic_settings import CriticSettings, overshoot_of
from ray_rl.algorithms.losses import bounded, critic_loss
from ray_rl.algorithms.parts import Actor, Critics, Parts
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import ExplorationSettings
from ray_rl.config.needs import setting
from ray_rl.config.values import Fraction, NonNegative, Schedule, Size
from ray_rl.core import Tree
from ray_rl.modules.exploration import ExplorationSpec
from ray_rl.modules.spaces.action_spaces import boxes_in
from ray_rl.modules.spaces.actions import Actions, is_bounded

_UNSATURATED = 2.0  # whose tanh is 0.96, with a slope of 0.07


class DDPGSettings(ExplorationSettings, CriticSettings):
    default_overshoot: ClassVar = 0.05  # enough to reach a bound before `saturation_penalty` begins

    twin_q: bool = False
    """Learn two critics, and bootstrap from the lower of their values."""

    exploration_stddev: Schedule = 0.1
    """The standard deviation of the noise on actions, which run from -1 to 1: a number or a schedule."""

    ou_theta: Fraction | None = None
    """Makes the noise an Ornstein-Uhlenbeck process: at each step it loses this share of itself, and gains new noise of
    `exploration_stddev`. Left out: each step's noise is independent."""
    saturation_penalty: NonNegative = 1.0
    """The weight of a loss on the actor's outputs beyond ±2, before their tanh. Out there the critic's gradient hardly
    reaches the actor, so it could not come back."""
    policy_delay: Size = 1
    """Updates of the critics for each update of the actor and the target network."""

    smooth_target_policy: bool = False
    """Add noise to the next action in the critics' target, as TD3 does."""

    target_noise: NonNegative = setting(0.2, needs="smooth_target_policy")
    """The standard deviation of the noise that `smooth_target_policy` adds."""

    target_noise_clip: NonNegative = setting(0.5, needs="smooth_target_policy")
    """The largest size of the noise that `smooth_target_policy` adds."""


class TD3Settings(DDPGSettings):
    twin_q: bool = True

    policy_delay: Size = 2

    smooth_target_policy: bool = True


class DDPG(Algorithm):
    settings_type = DDPGSettings
    settings: DDPGSettings
    reports = ("total_loss", "critic_loss", "actor_loss", "mean_q", "mean_td_error")
    scheduled = ("exploration_stddev",)
    exploration = "exploration_stddev"

    def parts(self, action_space: Any) -> Parts:
        if not is_bounded(action_space):
            others = "SAC or PPO" if all(map(is_bounded, boxes_in(action_space))) else "PPO"
            raise self.unsupported_actions(action_space, "Box actions with bounds", others)
        return {
            "actor": Actor("deterministic", lr="actor_lr", target=True, overshoot=overshoot_of(self)),
            "critic": Critics(2 if self.settings.twin_q else 1, lr="critic_lr", target=True),
        }

    def exploration_spec(self) -> ExplorationSpec:
        return ExplorationSpec(ou_theta=self.settings.ou_theta, parameter_noise=self.settings.parameter_noise)

    def resting_parts(self, step: int) -> tuple[str, ...]:
        return ("actor",) if step % self.settings.policy_delay else ()

    def target_update(self) -> tuple[int, float]:
        delay = self.settings.policy_delay
        tau = self.settings.tau
        rounds = max(round(self.settings.target_update_interval / delay), 1)
        if tau is None:
            tau = 1 - (1 - DEFAULT_TAU) ** rounds
        return rounds * delay, tau

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        if not self.settings.smooth_target_policy:
            return {}
        noise = self.settings.target_noise * rng.standard_normal(batch["action"].shape, np.float32)
        return {"noise": noise.clip(-self.settings.target_noise_clip, self.settings.target_noise_clip)}

    def loss(self, update: Update) -> dict[str, Array]:
        """Lillicrap et al. 2016, algorithm 1; with two critics and the noise, Fujimoto et al. 2018, algorithm 1:

        L_critic = Σ_i ½ (Q_i(s, a) - (r + γ min_j Q_target_j(s', μ_target(s') + noise)))²
        L_actor = -Q_1(s, μ(s)) + c max(|u| - 2, 0)²,    where μ(s) = tanh(u)
        """
        ops = update.ops
        batch = update.batch
        next_action = bounded(update, ops.tanh(update.target_policy.next["action_dist_inputs"]))
        if self.settings.smooth_target_policy:
            next_action = ops.clip(next_action + batch["noise"], -1.0, 1.0)
        next_value = reduce(ops.minimum, update.target_critic.next_values(next_action))
        terms = critic_loss(update, update.critic.values(batch["action"]), next_value, huber=self.settings.huber)
        if "actor" not in update.learning:
            return terms | {"total_loss": terms["critic_loss"]}
        actor_loss = self.actor_loss(update)
        return terms | {"total_loss": terms["critic_loss"] + actor_loss, "actor_loss": actor_loss}

    def actor_loss(self, update: Update) -> Array:
        """`L_actor`, which is computed only in the steps in which the actor learns."""
        ops = update.ops
        unsquashed = update.policy.now["action_dist_inputs"]
        loss = -update.mean(update.critic.values_for_actor(bounded(update, ops.tanh(unsquashed)))[0])
        if not self.settings.saturation_penalty:
            return loss
        excess = unsquashed - ops.clip(unsquashed, -_UNSATURATED, _UNSATURATED)
        return loss + self.settings.saturation_penalty * update.mean(ops.sum(excess * excess, -1))


class TD3(DDPG):
    settings_type = TD3Settings
