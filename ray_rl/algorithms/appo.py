"""Asynchronous PPO: PPO's clipped loss, with V-trace to make up for the runners' older weights."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ray_rl.algorithms.parts import Actor, Parts
from ray_rl.algorithms.ppo import KL_TARGET, PPO, PPOSettings
from ray_rl.algorithms.returns import importance_ratios, vtrace_targets
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import AsynchronousSettings
from ray_rl.config.needs import Need, setting
from ray_rl.config.values import Fraction, Number, Positive, Size
from ray_rl.core import Tree
from ray_rl.core.fragment import Fragment, Steps

_TARGET = Need("target_network_update_freq", lambda settings: settings.target_network_update_freq)
_VTRACE = Need("vtrace", lambda settings: settings.vtrace)


class APPOSettings(AsynchronousSettings, PPOSettings):
    train_batch_size: Size = 1024
    """Env steps that the learner waits for before it learns from them as one training batch."""
    num_epochs: Size | None = 2
    """Passes over each training batch. This sets the ratio of updates to samples."""
    lr_kl_target: Positive | Literal["auto"] | None = KL_TARGET
    """While a training batch moves the policy by more than this KL divergence, an `lr` that was left out falls."""
    vtrace: bool = True
    """Correct the advantages and value targets for the env runners' older weights. `false` uses PPO's."""
    vtrace_clip: Annotated[Number, Field(ge=1)] = setting(1.0, needs=_VTRACE)
    """V-trace's cap on the importance ratio that weights each TD error in a value target."""
    vtrace_clip_pg_rho_threshold: Positive | None = setting(None, needs=_VTRACE)
    """Weight each advantage by the target network's probability of the action over the env runner's, up to this cap.
    With no target network, the weights at the start of the batch take its place. Left out: there is no such weight."""
    halve_vf_loss: bool = False
    """Take half the squared error as the value function's loss, as IMPALA does, and not all of it, as PPO does."""
    target_network_update_freq: Size | None = None
    """Training batches between updates of a target network, from which the clip then measures the policy's move. Left
    out: there is none, and the clip measures from the env runner's policy."""
    tau: Fraction = setting(1.0, needs=_TARGET)
    """How far each update moves the target network towards the network; 1 copies it."""
    target_worker_clipping: Annotated[Number, Field(ge=1)] = setting(2.0, needs=_TARGET)
    """With a target network, the cap on the env runner's probability of an action over the target's."""


class APPO(PPO):
    settings_type = APPOSettings
    settings: APPOSettings

    def parts(self, action_space: Any) -> Parts:
        has_target = bool(self.settings.target_network_update_freq)
        return super().parts(action_space) | {"actor": Actor(value=True, target=has_target)}

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        """With a target network, the ratio is IMPACT's (Luo et al. 2020): `π / max(π_target, π_runner / cap)`."""
        columns = super().columns(fragment)
        steps = fragment.steps
        if self.settings.target_network_update_freq or self.settings.vtrace_clip_pg_rho_threshold:
            lowest = steps["logp"] - math.log(self.settings.target_worker_clipping)
            columns["logp"] = np.maximum(steps["current_logp"], lowest)
        return columns

    def targets(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """V-trace advantages and targets (Espeholt et al. 2018), from the values that the learner's weights give."""
        settings = self.settings
        if not settings.vtrace:
            return super().targets(steps)
        ratio = importance_ratios(steps)
        advantage, target = vtrace_targets(steps, ratio, self.gamma, settings.lambda_, settings.vtrace_clip)
        if settings.vtrace_clip_pg_rho_threshold:
            advantage = np.minimum(ratio, np.float32(settings.vtrace_clip_pg_rho_threshold)) * advantage
        return advantage, target

    def value_loss(self, update: Update) -> Array:
        loss = super().value_loss(update)
        return 0.5 * loss if self.settings.halve_vf_loss else loss

    def target_update(self) -> tuple[int, float]:
        settings = self.settings
        assert settings.target_network_update_freq
        minibatches = math.ceil(settings.train_batch_size / settings.steps_in_a_minibatch)
        steps_in_a_batch = minibatches * (settings.num_epochs or 1)
        return settings.target_network_update_freq * steps_in_a_batch, settings.tau
