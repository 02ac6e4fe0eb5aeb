"""The settings that the algorithms with critics share."""

from typing import ClassVar

from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.needs import Need, setting
from ray_rl.config.values import Positive, Schedule


def _some_rate_is_left_out(settings: ReplaySettings) -> bool:
    rates = [name for name in type(settings).model_fields if name.endswith("_lr")]
    return settings.given(*rates) != rates


class CriticSettings(ReplaySettings):
    further_needs: ClassVar = {Need("weights that have no rate of their own", _some_rate_is_left_out): ("lr",)}

    actor_lr: Schedule | None = None
    """The actor's learning rate. Left out: `lr`."""

    critic_lr: Schedule | None = None
    """The critics' learning rate. Left out: `lr`."""
    use_huber: bool = False
    """Train the critics on the Huber loss instead of the squared error."""
    huber_threshold: Positive = setting(1.0, needs="use_huber")
    """The size of error beyond which the Huber loss grows in a straight line."""

    @property
    def huber(self) -> float:
        """As `critic_loss` takes it."""
        return self.huber_threshold if self.use_huber else 0.0
