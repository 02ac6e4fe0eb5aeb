"""The settings that the algorithms with critics share."""

from typing import ClassVar

from ray_rl.algorithms.base import Algorithm
from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.needs import Need, PolicyNeed, setting
from ray_rl.config.values import Fraction, Positive, Schedule
from ray_rl.modules.python_state import is_ours
from ray_rl.modules.spaces.action_spaces import boxes_in

_BOX_ACTIONS = PolicyNeed(
    "Box actions",
    lambda policy: boxes_in(policy.action_space) or not policy.settings.action_overshoot,
    "discrete actions have no bounds to reach",
)


def _some_rate_is_left_out(settings: ReplaySettings) -> bool:
    rates = [name for name in type(settings).model_fields if name.endswith("_lr")]
    return settings.given(*rates) != rates


SOME_RATE_LEFT_OUT = Need("weights that have no rate of their own", _some_rate_is_left_out)


class CriticSettings(ReplaySettings):
    further_needs: ClassVar = {SOME_RATE_LEFT_OUT: ("lr",)}
    in_reward_units: ClassVar = ("use_huber", "huber_threshold")
    default_overshoot: ClassVar = 0.15  # an entropy of -1 keeps the median action about 0.1 from a bound

    actor_lr: Schedule | None = None
    """The actor's learning rate. Left out: `lr`, but where SAC's default `lr` falls, this falls from 3e-4 to 1e-4."""

    critic_lr: Schedule | None = None
    """The critics' learning rate. Left out: `lr`."""
    use_huber: bool = False
    """Train the critics on the Huber loss instead of the squared error."""
    huber_threshold: Positive = setting(1.0, needs="use_huber")
    """The size of error beyond which the Huber loss grows in a straight line."""

    action_overshoot: Fraction | None = setting(None, needs=_BOX_ACTIONS)
    """Lets Box actions reach their bounds, which a tanh never does: it is stretched by this share, and then clipped.
    Left out: that of the policy that the run starts from, or else 0.35 for SAC, 0.15 for CrossQ, and 0.05 for DDPG
    and TD3."""

    @property
    def huber(self) -> float:
        """As `critic_loss` takes it."""
        return self.huber_threshold if self.use_huber else 0.0


def overshoot_of(algorithm: Algorithm) -> float:
    """That of a new policy. A loss of the user's takes the plain tanh for the action, so by default it gets none."""
    settings = algorithm.settings
    if settings.action_overshoot is not None:
        return settings.action_overshoot
    losses = [cls for cls in type(algorithm).__mro__ if vars(cls).keys() & {"loss", "actor_loss"}]
    return settings.default_overshoot if all(map(is_ours, losses)) else 0.0
