"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.returns import generalised_targets
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import MinibatchSize, OnPolicySettings
from ray_rl.config.values import Count, Fraction, NonNegative, Positive, Schedule, Size
from ray_rl.core import Tree
from ray_rl.core.fragment import Fragment, Steps


class A2CSettings(OnPolicySettings):
    default_minibatch_size: ClassVar[int | None] = None

    train_batch_size: Size = 128
    min_sample_timesteps_per_iteration: Count = 2048
    minibatch_size: MinibatchSize = None
    """The most agent steps in one gradient step, or `all`. Left out: `train_batch_size`."""
    num_epochs: Size | None = 1
    adam_epsilon: Positive = 1e-3
    """The constant in the denominator of Adam's step. It is high, so that the small and noisy gradients of a solved
    task make small steps."""
    lambda_: Fraction = Field(1.0, alias="lambda")
    """The λ of generalised advantage estimation. 1 uses sampled returns alone, and 0 one-step TD errors."""
    entropy_coeff: Schedule = 0.01
    """The weight of the entropy bonus: a number or a schedule."""
    vf_loss_coeff: NonNegative = 0.5
    """The weight of half the value function's squared error in the loss."""


class A2C(Algorithm):
    settings_type = A2CSettings
    settings: A2CSettings
    scheduled = ("entropy_coeff",)
    reports = ("total_loss", "policy_loss", "vf_loss", "entropy")

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        advantage, value_target = self.targets(fragment.steps)
        return {"action": fragment.steps["action"], "advantage": advantage, "value_target": value_target}

    def targets(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """The advantages, and the targets of the value function."""
        return generalised_targets(steps, self.settings.gamma, self.settings.lambda_)

    def loss(self, update: Update) -> dict[str, Array]:
        """`L = -A log π(a|s) + c_vf ½ (V(s) - V_target)² - c_entropy H(π)`, as a mean over the steps."""
        batch = update.batch
        outputs = update.policy.now
        policy = update.actions.distribution(update.ops, outputs["action_dist_inputs"])
        error = outputs["vf_preds"] - batch["value_target"]
        policy_loss = -update.mean(policy.logp(batch["action"]) * batch["advantage"])
        vf_loss = 0.5 * update.mean(error * error)
        entropy = update.mean(policy.entropy())
        loss = policy_loss + self.settings.vf_loss_coeff * vf_loss - update.coefficients["entropy_coeff"] * entropy
        return {"total_loss": loss, "policy_loss": policy_loss, "vf_loss": vf_loss, "entropy": entropy}
