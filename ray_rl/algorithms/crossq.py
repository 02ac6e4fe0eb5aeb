"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from ray_rl.algorithms.sac import SAC, SACSettings
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.values import Decay, Schedule, Size, at_most_one
from ray_rl.modules.heads import Heads
from ray_rl.modules.layers.batch_norm import RENORM


class CrossQSettings(SACSettings):
    adam_beta1: Decay = 0.5

    policy_delay: Size = 3
    """Updates of the critics for each update of the actor and the temperature."""

    batch_renorm: Annotated[Schedule, AfterValidator(at_most_one)] = [[0, 0.0], [100_000, 0.0], [101_000, 1.0]]  # noqa: RUF012
    """How far training corrects a batch's statistics towards the running ones: a number or a schedule. 0 is plain batch
    normalisation, and 1 allows a factor of 3 and a shift of 5 standard deviations."""

    @model_validator(mode="after")
    def _has_no_target(self) -> Self:
        for name in self.given("tau", "target_network_update_freq"):
            raise ValueError(f"{name} would have no effect: CrossQ has no target network")
        return self


class CrossQ(SAC):
    """The loss is SAC's, with `V(s')` from the critics that are being trained."""

    settings_type = CrossQSettings
    settings: CrossQSettings
    scheduled = (RENORM,)

    def heads(self, action_space: Any) -> Heads:
        return replace(super().heads(action_space), batch_norm=True)

    def target_update(self) -> None:
        return None

    def groups_to_update(self, step: int) -> tuple[str, ...]:
        return ("critic",) if step % self.settings.policy_delay else tuple(self.learning_rates)

    def critic_values(self, update: Update, next_action: Array) -> tuple[list[Array], list[Array]]:
        """The stored actions and the policy's next ones are distributed differently. Were they normalised apart, the
        two sides of the Bellman equation would come from two different functions.
        """
        return update.critic.joint_values(update.batch["action"], next_action)
