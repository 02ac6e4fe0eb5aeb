"""Monotonic advantage re-weighted imitation learning (Wang et al. 2018)."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from pydantic import Field

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.returns import generalised_targets
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import RewardSettings
from ray_rl.config.offline import OfflineSettings
from ray_rl.config.values import Fraction, NonNegative, Positive
from ray_rl.core import Fragment, Tree
from ray_rl.modules.spaces.actions import Actions

_LARGEST_WEIGHT = 20.0  # as in Peng et al. 2019, so that one lucky step cannot rule a batch


class MARWILSettings(RewardSettings, OfflineSettings):
    in_reward_units: ClassVar = ("advantage_scale",)

    beta: NonNegative = 1.0
    """How strongly steps with a high advantage are preferred. 0 clones every step alike, as BC does."""

    advantage_scale: Positive | None = None
    """What advantages are divided by before `beta` applies. Left out: their root mean square in each shuffled
    buffer."""

    lambda_: Fraction = Field(1.0, alias="lambda")
    """The λ of generalised advantage estimation. 1 uses the recorded returns alone, and 0 one-step TD errors."""

    vf_loss_coeff: NonNegative = 1.0
    """The weight of half the value function's squared error in the loss."""


class MARWIL(Algorithm):
    settings_type = MARWILSettings
    settings: MARWILSettings
    reports = ("total_loss", "policy_loss", "vf_loss", "entropy")

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        advantage, value_target = generalised_targets(fragment.steps, self.settings.gamma, self.settings.lambda_)
        return {"action": fragment.steps["action"], "advantage": advantage, "value_target": value_target}

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        """Each step's weight, `exp(β A / c)`, where `c` is the size of the advantages."""
        size = self.settings.advantage_scale
        if size is None:
            size = np.sqrt(np.square(batch["advantage"][batch["valid"]]).mean()) + np.float32(1e-8)
        log_weight = self.settings.beta * batch["advantage"] / size
        return {"weight": np.exp(np.minimum(log_weight, math.log(_LARGEST_WEIGHT)))}

    def loss(self, update: Update) -> dict[str, Array]:
        """`L = -exp(β A / c) log π(a|s) + c_vf ½ (V(s) - V_target)²`, as a mean over the recorded steps."""
        batch = update.batch
        outputs = update.policy.now
        policy = update.actions.distribution(update.ops, outputs["action_dist_inputs"])
        error = outputs["vf_preds"] - batch["value_target"]
        policy_loss = -update.mean(batch["weight"] * policy.logp(batch["action"]))
        vf_loss = 0.5 * update.mean(error * error)
        entropy = update.mean(policy.entropy())
        loss = policy_loss + self.settings.vf_loss_coeff * vf_loss
        return {"total_loss": loss, "policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy}
