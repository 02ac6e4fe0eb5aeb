"""Asynchronous PPO: PPO's clipped loss, with V-trace to make up for the runners' older weights."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ray_rl.algorithms.ppo import PPO, PPOSettings
from ray_rl.algorithms.returns import vtrace
from ray_rl.config.training import AsynchronousSettings
from ray_rl.config.values import Number, Size
from ray_rl.core.fragment import Steps

_LARGEST_LOG_RATIO = 20.0


class APPOSettings(AsynchronousSettings, PPOSettings):
    train_batch_size: Size = 1024
    """Env steps that the learner waits for before it learns from them as one training batch."""

    num_epochs: Size | None = 2
    """Passes over each training batch. This sets the ratio of updates to samples."""

    vtrace_clip: Annotated[Number, Field(ge=1)] = 1.0
    """V-trace's cap on the importance ratio that weights each TD error in a value target."""


class APPO(PPO):
    settings_type = APPOSettings
    settings: APPOSettings
    loop = "asynchronous"

    def targets(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """V-trace advantages and targets (Espeholt et al. 2018), from the values that the learner's weights give."""
        reward, ends = steps["reward"], steps["terminated"] | steps["truncated"]
        ratio = np.exp(np.minimum(steps["current_logp"] - steps["logp"], _LARGEST_LOG_RATIO))
        gamma, lam, clip = self.settings.gamma, self.settings.lambda_, self.settings.vtrace_clip
        return vtrace(reward, steps["value"], steps["next_value"], ends, ratio, gamma=gamma, lam=lam, clip=clip)
