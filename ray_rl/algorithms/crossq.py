"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from ray_rl.algorithms.critic_settings import CriticSettings
from ray_rl.algorithms.parts import Critics, Parts
from ray_rl.algorithms.sac import SAC, SACSettings
from ray_rl.config.needs import never
from ray_rl.config.values import Decay, Number, Positive, Schedule, Size, SizeOrRange, at_most_one
from ray_rl.modules.layers.batch_norm import RENORM


class CrossQSettings(SACSettings):
    further_needs: ClassVar = {never("a target network", "CrossQ has none"): ("tau", "target_network_update_freq")}
    default_overshoot: ClassVar = CriticSettings.default_overshoot

    entropy_per_entry: Number | None = -1

    train_batch_size: Size = 256

    n_step: SizeOrRange = 1

    adam_epsilon: Positive = 1e-5

    adam_beta1: Decay = 0.5

    policy_delay: Size = 3

    batch_renorm: Annotated[Schedule, AfterValidator(at_most_one)] = [[0, 0.0], [100_000, 0.0], [101_000, 1.0]]  # noqa: RUF012
    """How far training corrects a batch's statistics towards the running ones: a number or a schedule. 0 is plain batch
    normalisation, and 1 allows a factor of 3 and a shift of 5 standard deviations."""


class CrossQ(SAC):
    """The loss is SAC's, with `V(s')` from the critics that are being trained."""

    settings_type = CrossQSettings
    settings: CrossQSettings
    scheduled = (RENORM,)

    def parts(self, action_space: Any) -> Parts:
        critics = Critics(2 if self.settings.twin_q else 1, lr="critic_lr", batch_norm=True)
        return super().parts(action_space) | {"critic": critics}
