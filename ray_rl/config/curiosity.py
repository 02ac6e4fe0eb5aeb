"""The `curiosity` settings."""

from ray_rl.config.values import Positive, Section


class CuriositySettings(Section):
    coeff: Positive = 0.2
    """The weight that the bonus starts with. At 1 it varies about as much as [scaled rewards](spaces.md#scaling) do,
    whatever the env's units. Without `normalize_rewards`, it is in those units."""

    half_life: Positive | None = 100
    """The episodes in which the weight [halves](objectives.md#the-bonus-fades), counting only those whose own rewards
    give something to learn from. With `null` it never fades."""
