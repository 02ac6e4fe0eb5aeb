"""Asynchronous PPO: PPO's clipped loss, with V-trace to make up for the runners' older weights."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ray_rl.algorithms.ppo import PPO, PPOSettings
from ray_rl.algorithms.returns import vtrace
from ray_rl.config.training import AsynchronousSettings
from ray_rl.config.values import Number, Size
from ray_rl.core.tree import Tree

_LARGEST_LOG_RATIO = 20.0


class APPOSettings(AsynchronousSettings, PPOSettings):
    train_batch_size: Size = 1024
    """The learner takes a batch once fragments of this many env steps have come."""

    num_epochs: Size | None = 2
    """Passes over each training batch. This sets the ratio of updates to samples."""

    vtrace_clip: Annotated[Number, Field(ge=1)] = 1.0
    """The cap on the probability ratio that weights each error in a value's target."""


class APPO(PPO):
    settings_type = APPOSettings
    settings: APPOSettings

    def targets(self, steps: dict[str, Tree]) -> tuple[np.ndarray, np.ndarray]:
        """The values and "current_logp" are from the learner's weights."""
        return vtrace(
            steps["reward"],
            steps["value"],
            steps["next_value"],
            steps["terminated"] | steps["truncated"],
            np.exp(np.minimum(steps["current_logp"] - steps["logp"], _LARGEST_LOG_RATIO)),
            gamma=self.settings.gamma,
            lam=self.settings.lambda_,
            clip=self.settings.vtrace_clip,
        )
