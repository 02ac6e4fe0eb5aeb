"""What the algorithms that have critics share."""

from typing import Self

from pydantic import model_validator

from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.values import Positive, Schedule


class CriticSettings(ReplaySettings):
    actor_lr: Schedule | None = None
    """The actor's learning rate. Left out: `lr`."""

    critic_lr: Schedule | None = None
    """The critics' learning rate. Left out: `lr`."""
    use_huber: bool = False
    """Train the critics on the Huber loss instead of the squared error."""
    huber_threshold: Positive = 1.0
    """The size of error beyond which the Huber loss grows in a straight line."""

    @model_validator(mode="after")
    def _lr_is_used(self) -> Self:
        rates = [name for name in type(self).model_fields if name.endswith("_lr")]
        if self.lr is not None and self.given(*rates) == rates:
            raise ValueError(f"lr would have no effect beside {' and '.join(rates)}")
        return self


def critic_loss(update: Update, values: list[Array], next_value: Array, settings: CriticSettings) -> dict[str, Array]:
    """`Σ_i ½ (Q_i(s, a) - (r + γ next_value))²`, where `values` has each critic's Q of the stored actions."""
    target = update.target(next_value)
    errors = [(q - target) * update.valid for q in values]
    size = sum(update.ops.abs(error) for error in errors) / len(errors)
    return {
        "critic_loss": sum(
            update.td_loss(error, huber=settings.use_huber * settings.huber_threshold) for error in errors
        ),
        "mean_q": update.mean(values[0]),
        "mean_td_error": update.mean(size),
        "td_error": size,
    }
