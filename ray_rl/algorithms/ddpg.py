"""Deterministic policy gradients (Lillicrap et al. 2016). TD3 (Fujimoto et al. 2018) is the same loss with its three
additions switched on.
"""

from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ray_rl.algorithms.base import DEFAULT_TAU, Algorithm
from ray_rl.algorithms.critics import CriticSettings, critic_loss
from ray_rl.algorithms.update import Batch, Update
from ray_rl.backends import Array
from ray_rl.config.values import NonNegative, Schedule, Size
from ray_rl.modules.actions import Actions, is_bounded
from ray_rl.modules.heads import Heads


class DDPGSettings(CriticSettings):
    twin_q: bool = False
    """Learn two critics, and bootstrap from the lower."""

    exploration_stddev: Schedule = 0.1
    """The standard deviation of the noise on actions, which run from -1 to 1: a number or a schedule."""

    policy_delay: Size = 1
    """Updates of the critics for each of the actor and the target network."""

    smooth_target_policy: bool = False
    """Add noise to the successor's action."""

    target_noise: NonNegative = 0.2
    """That noise's standard deviation."""

    target_noise_clip: NonNegative = 0.5
    """Its bound."""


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
    rates: ClassVar = {"actor": "actor_lr", "critic": "critic_lr"}

    def heads(self, action_space: Any) -> Heads:
        if not is_bounded(action_space):
            raise self.unfit(action_space, "Box actions with bounds", "PPO, or for Discrete actions DQN or SAC")
        return Heads("deterministic", value=False, critics=1 + self.settings.twin_q)

    def parts_due(self, step: int) -> tuple[str, ...]:
        return ("critic",) if step % self.settings.policy_delay else ("actor", "critic")

    def target_update(self) -> tuple[int, float]:
        delay, tau = self.settings.policy_delay, self.settings.tau
        rounds = max(round(self.settings.target_update_interval / delay), 1)
        return rounds * delay, 1 - (1 - DEFAULT_TAU) ** rounds if tau is None else tau

    def prepare(self, batch: Batch, actions: Actions, rng: np.random.Generator) -> Batch:
        if not self.settings.smooth_target_policy:
            return batch
        noise = self.settings.target_noise * rng.standard_normal(batch["action"].shape, np.float32)
        return batch | {"noise": noise.clip(-self.settings.target_noise_clip, self.settings.target_noise_clip)}

    def loss(self, update: Update) -> dict[str, Array]:
        """Each critic is drawn towards `r + γ min Q'(s', μ'(s') + noise)`, and the actor climbs the first critic."""
        ops, batch = update.ops, update.batch
        next_action = ops.tanh(update.target_policy.next["action_dist_inputs"])
        if self.settings.smooth_target_policy:
            next_action = ops.clip(next_action + batch["noise"], -1.0, 1.0)
        next_value = reduce(ops.minimum, update.target_critic.next_values(next_action))
        terms = critic_loss(update, update.critic.values(batch["action"]), next_value)
        if "actor" not in update.due:
            return terms | {"total_loss": terms["critic_loss"]}
        actor_loss = -update.mean(update.critic.values_for_actor(ops.tanh(update.policy.now["action_dist_inputs"]))[0])
        return terms | {"total_loss": terms["critic_loss"] + actor_loss, "actor_loss": actor_loss}


class TD3(DDPG):
    settings_type = TD3Settings
