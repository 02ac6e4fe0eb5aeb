"""IMPALA (Espeholt et al. 2018): the actor-critic loss, with V-trace to make up for the runners' older weights."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ray_rl.algorithms.a2c import A2C, A2CSettings
from ray_rl.algorithms.returns import importance_ratios, vtrace_targets
from ray_rl.config.algorithm import AsynchronousSettings
from ray_rl.config.values import Number, Positive, Size
from ray_rl.core.fragment import Steps


class IMPALASettings(AsynchronousSettings, A2CSettings):
    train_batch_size: Size = 256
    """Env steps that the learner waits for before it learns from them as one training batch."""
    vtrace_clip: Annotated[Number, Field(ge=1)] = 1.0
    """V-trace's cap on the importance ratio that weights each TD error in a value target."""
    vtrace_clip_pg_rho_threshold: Positive = 1.0
    """The cap on the importance ratio that weights each step's policy gradient."""


class IMPALA(A2C):
    settings_type = IMPALASettings
    settings: IMPALASettings

    def targets(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """Section 4.2 of the paper: `A = min(ratio, cap) (r + γ v' - V(s))`, where `v` is the V-trace target."""
        settings = self.settings
        ratio = importance_ratios(steps)
        advantage, target = vtrace_targets(steps, ratio, settings.gamma, settings.lambda_, settings.vtrace_clip)
        return np.minimum(ratio, np.float32(settings.vtrace_clip_pg_rho_threshold)) * advantage, target
