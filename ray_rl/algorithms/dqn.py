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
    """Double Q-learning: the network chooses the next action, and the target network values it."""

    dueling: bool = True
    """Compute Q as a state value plus an advantage, less the mean advantage of the legal actions."""

    td_error_loss_fn: Annotated[Literal["huber", "mse"], BeforeValidator(lower)] = "huber"
    """The loss on the TD error: `huber` or `mse`."""

    use_h_function: bool | None = None
    """Rescale returns by R2D2's square-root function. Left out: on when the model is recurrent."""


class DQN(Algorithm):
    settings_type = DQNSettings
    settings: DQNSettings
    loop, batch_kind = "synchronous", "replay"
    reports = ("total_loss", "mean_q", "mean_td_error")
    scheduled = ("epsilon",)
    exploration = "epsilon"

    def heads(self, action_space: Any) -> Heads:
        if not isinstance(action_space, spaces.Discrete):
            raise self.unsupported_actions(action_space, "Discrete actions", "PPO, or for a Box SAC, TD3 or DDPG")
        return Heads("greedy", value=self.settings.dueling)

    def fixed_settings(self, *, recurrent: bool) -> dict[str, Any]:
        return {"use_h_function": recurrent if self.settings.use_h_function is None else self.settings.use_h_function}

    def loss(self, update: Update) -> dict[str, Array]:
        """The TD error of Q-learning (Mnih et al. 2015), in its double form (van Hasselt et al. 2016, equation 4):

        L = huber(Q(s, a) - (r + γ Q_target(s', argmax_a' Q(s', a'))))
        """
        ops, settings = update.ops, self.settings
        q = ops.take(q_values(ops, update.policy.now), update.batch["action"])
        chooser = update.policy if settings.double_q else update.target_policy
        best = ops.argmax(chooser.next["action_dist_inputs"])
        next_q = ops.take(q_values(ops, update.target_policy.next), best)
        rescaled = self.fixed_settings(recurrent=update.recurrent)["use_h_function"]
        target = squash(ops, update.target(unsquash(ops, next_q))) if rescaled else update.target(next_q)
        error = (q - target) * update.valid
        return {
            "total_loss": update.td_loss(error, huber=settings.td_error_loss_fn == "huber"),
            "mean_q": update.mean(unsquash(ops, q) if rescaled else q),
            "mean_td_error": update.mean(ops.abs(error)),
            "td_error": error,
        }


def q_values(ops: Backend, outputs: Outputs) -> Array:
    """Q for each action; 0 for an illegal one. With a value head, `Q = V + A - mean(A)` (Wang et al. 2016)."""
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
