"""Implicit Q-learning (Kostrikov et al. 2022), which improves on a dataset without valuing any action that it lacks."""

import math
from functools import reduce
from typing import Annotated, Any, ClassVar

from pydantic import Field

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.critic_settings import SOME_RATE_LEFT_OUT
from ray_rl.algorithms.losses import critic_loss, stored_values
from ray_rl.algorithms.parts import Actor, Critics, Parts, StateValue
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import ReplaySettings
from ray_rl.config.offline import DatasetSettings
from ray_rl.config.values import Fraction, NonNegative, Number, Positive, Schedule, Size, SizeOrRange

_LARGEST_WEIGHT = 100.0  # as in the paper
_SMALLEST_LOG_WEIGHT = -30.0  # so that a batch's weights are never all 0
_TINY = 1e-12
_LEAST_LENGTH = 8192  # env steps, by which the default rates have fallen
_DRAWS_OF_EACH_STEP = 10


class IQLSettings(DatasetSettings, ReplaySettings):  # type: ignore[misc]  # its `input` is required
    further_needs: ClassVar = {SOME_RATE_LEFT_OUT: ("lr",)}
    in_reward_units: ClassVar = ("advantage_scale",)

    expectile: Annotated[Number, Field(ge=0.5, lt=1)] = 0.9
    """How far a state's value leans towards that of its best recorded action. At 0.5 it is the value of the recorded
    behaviour."""

    beta: NonNegative = 3.0
    """How strongly steps with a high advantage are preferred. 0 clones every step alike, as BC does."""

    advantage_scale: Positive | None = None
    """What advantages are divided by before `beta` applies. Left out: their root mean square in each batch. The paper
    has 1."""

    validation_fraction: Annotated[Number, Field(ge=0, lt=1)] = 0.1
    """The share of the episodes that are held out, so that the policy can be judged on steps that it has not seen."""

    actor_lr: Schedule | None = None
    """The actor's learning rate. Left out: `lr`, but where the default `lr` falls to 3e-4, this falls to 1e-4."""

    critic_lr: Schedule | None = None
    """The learning rate of the critics and the value. Left out: `lr`."""

    train_batch_size: Size = 128

    n_step: SizeOrRange = 3

    tau: Fraction | None = 0.05

    adam_epsilon: Positive = 1e-8

    store_buffer_in_checkpoints: bool = False
    """Save the replay, with any priorities, in every checkpoint but `best`. Otherwise a resume reads `input` again."""

    def default_length(self, recorded_steps: int) -> int:
        """With no env, no score tells when to stop, and a policy that goes on learns the log's luck by heart."""
        draws_per_env_step = self.updates_per_env_step * self.train_batch_size
        return max(_LEAST_LENGTH, math.ceil(_DRAWS_OF_EACH_STEP * recorded_steps / draws_per_env_step))


class IQL(Algorithm):
    settings_type = IQLSettings
    settings: IQLSettings
    reports = ("total_loss", "critic_loss", "vf_loss", "actor_loss", "entropy", "mean_q", "mean_td_error")
    falling_rates: ClassVar = {
        "lr": [[0, 1e-3], [8000, 3e-4]],
        "actor_lr": [[0, 1e-3], [8000, 1e-4]],  # a few steps have most of a batch's weight, so its gradient is noisy
    }

    def parts(self, action_space: Any) -> Parts:
        return {
            "actor": Actor("sampled", lr="actor_lr"),
            "critic": Critics(2, lr="critic_lr", target=True),
            "value": StateValue(lr="critic_lr"),
        }

    def loss(self, update: Update) -> dict[str, Array]:
        """Kostrikov et al. 2022, equations 5 to 7, with the advantage `A = min_j Q_target_j(s, a) - V(s)`:

        L_value = |τ - 1(A < 0)| A²
        L_critic = Σ_i ½ (Q_i(s, a) - (r + γ V(s')))²
        L_actor = -w log π(a|s)
        """
        ops = update.ops
        value = update.parts["value"]
        advantage = reduce(ops.minimum, stored_values(update, update.target_critic)) - value.now
        side = ops.abs(self.settings.expectile - ops.to_float(advantage < 0))
        vf_loss = update.mean(update.batch["importance"] * side * advantage * advantage)

        terms = critic_loss(update, stored_values(update, update.critic), value.next)

        policy = update.actions.distribution(ops, update.policy.now["action_dist_inputs"])
        weight = self._weights(update, ops.stop_gradient(advantage))
        actor_loss = -update.mean(weight * policy.logp(update.batch["action"]))
        return terms | {
            "total_loss": terms["critic_loss"] + vf_loss + actor_loss,
            "vf_loss": vf_loss,
            "actor_loss": actor_loss,
            "entropy": update.mean(policy.entropy()),
        }

    def _weights(self, update: Update, advantage: Array) -> Array:
        """`w = min(exp(β A / c), 100)` over its mean, where `c` is the size of the advantages, so β has no units."""
        ops = update.ops
        size = self.settings.advantage_scale
        if size is None:
            size = ops.sqrt(update.mean(advantage * advantage)) + _TINY
        log_weight = ops.clip(self.settings.beta * advantage / size, _SMALLEST_LOG_WEIGHT, math.log(_LARGEST_WEIGHT))
        weight = update.batch["importance"] * ops.exp(log_weight)
        return weight / update.mean(weight)
