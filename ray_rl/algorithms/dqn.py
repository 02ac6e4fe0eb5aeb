"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and duelling (Wang et al. 2016).

With a recurrent model it is R2D2 (Kapturowski et al. 2019).
"""

from typing import Annotated, Any, Literal

from gymnasium import spaces
from pydantic import AfterValidator, BeforeValidator

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array, Backend
from ray_rl.config.training import ReplaySettings
from ray_rl.config.values import Count, Fraction, Positive, Schedule, Size, at_most_one, lower
from ray_rl.modules.heads import Heads
from ray_rl.modules.masks import ILLEGAL
from ray_rl.modules.rl_module import Outputs

_H_SLOPE = 1e-3

Chance = Annotated[Schedule, AfterValidator(at_most_one)]


class DQNSettings(ReplaySettings):
    train_batch_size: Size = 128

    training_intensity: Positive | None = 32

    grad_clip: Positive | None = 10

    prioritized_replay: bool = True

    target_network_update_freq: Count = 500

    tau: Fraction | None = 1.0

    epsilon: Chance = [[0, 1.0], [10_000, 0.05]]  # noqa: RUF012
    """The chance of a random legal action: a number or a schedule."""

    double_q: bool = True
    """The network chooses the successor's action, and the target network values it."""

    dueling: bool = True
    """Q is a value plus an advantage, less the legal actions' mean advantage."""

    td_error_loss_fn: Annotated[Literal["huber", "mse"], BeforeValidator(lower)] = "huber"
    """`huber` or `mse`."""

    use_h_function: bool | None = None
    """Learn a square root of the returns, as R2D2 does. Left out: when the model is recurrent."""


class DQN(Algorithm):
    settings_type = DQNSettings
    settings: DQNSettings
    reports = ("total_loss", "mean_q", "mean_td_error")
    scheduled = ("epsilon",)
    exploration = "epsilon"

    def heads(self, action_space: Any) -> Heads:
        if not isinstance(action_space, spaces.Discrete):
            raise self.unfit(action_space, "Discrete actions", "PPO, or for a Box SAC, TD3 or DDPG")
        return Heads("greedy", value=self.settings.dueling)

    def meaning(self, *, recurrent: bool) -> dict[str, Any]:
        return {"use_h_function": recurrent if self.settings.use_h_function is None else self.settings.use_h_function}

    def loss(self, update: Update) -> dict[str, Array]:
        """`Q(s, a)` is drawn towards `r + γ Q'(s', argmax Q(s', ·))`, where `Q'` is the target network."""
        ops, settings = update.ops, self.settings
        q = ops.take(q_values(ops, update.policy.now), update.batch["action"])
        chooser = update.policy if settings.double_q else update.target_policy
        best = ops.argmax(chooser.next["action_dist_inputs"])
        next_q = ops.take(q_values(ops, update.target_policy.next), best)
        rescaled = self.meaning(recurrent=update.recurrent)["use_h_function"]
        target = squash(ops, update.target(unsquash(ops, next_q))) if rescaled else update.target(next_q)
        error = (q - target) * update.valid
        return {
            "total_loss": update.td_loss(error, huber=settings.td_error_loss_fn == "huber"),
            "mean_q": update.mean(unsquash(ops, q) if rescaled else q),
            "mean_td_error": update.mean(ops.abs(error)),
            "td_error": error,
        }


def q_values(ops: Backend, outputs: Outputs) -> Array:
    """0 for an illegal action. With a value beside them, the module's outputs are advantages."""
    legal = ops.to_float(outputs["action_dist_inputs"] > ILLEGAL)
    q = outputs["action_dist_inputs"] * legal
    if "vf_preds" not in outputs:
        return q
    return q + (outputs["vf_preds"] - ops.sum(q, -1) / ops.sum(legal, -1))[..., None] * legal


def squash(ops: Backend, x: Array) -> Array:
    """`h(x) = sign(x) (√(|x| + 1) - 1) + εx` (Pohlen et al. 2018)."""
    return x / (ops.sqrt(ops.abs(x) + 1.0) + 1.0) + _H_SLOPE * x


def unsquash(ops: Backend, y: Array) -> Array:
    """The inverse of `squash`, in a form that keeps its precision in float32."""
    c = ops.abs(y) + (1 + _H_SLOPE)
    root = 2.0 * c / (1.0 + ops.sqrt(1.0 + 4 * _H_SLOPE * c))
    return y / (1.0 / (root + 1.0) + _H_SLOPE)
