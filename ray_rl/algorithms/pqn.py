"""PQN (Gallici et al. 2025): Q(λ) on fresh fragments. LayerNorm keeps it stable with no replay or target network."""

from typing import Any, ClassVar

from pydantic import Field

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.losses import stored_actions_q
from ray_rl.algorithms.parts import Actor, Parts
from ray_rl.algorithms.returns import generalised_targets
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import Chance, OnPolicySettings
from ray_rl.config.needs import never
from ray_rl.config.values import Count, Fraction, Positive, Schedule, Size
from ray_rl.core import Fragment, Tree


class PQNSettings(OnPolicySettings):
    further_needs: ClassVar = {never("a value head", "PQN has none"): ("value_warmup_timesteps",)}

    train_batch_size: Size = 512

    min_sample_timesteps_per_iteration: Count = 2048

    num_epochs: Size | None = 4
    """Passes over each training batch."""

    lr: Schedule | None = 1e-4
    """Adam's learning rate: a number or a schedule. It is low, since Q differs little between a state's actions."""

    grad_clip: Positive | None = 10

    lambda_: Fraction = Field(0.85, alias="lambda")
    """The λ of Q(λ). 0 gives one-step targets, and 1 the sampled returns."""

    epsilon: Chance = [[0, 1.0], [30_000, 0.2], [200_000, 0.01]]  # noqa: RUF012
    """The chance of a random legal action: a number or a schedule."""


class PQN(Algorithm):
    settings_type = PQNSettings
    settings: PQNSettings
    reports = ("total_loss", "mean_q", "mean_td_error")
    scheduled = ("epsilon",)
    exploration = "epsilon"

    def parts(self, action_space: Any) -> Parts:
        return {"actor": Actor("greedy", layer_norm=True)}

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        """`G = r + γ (λ G' + (1 - λ) max_a Q(s', a))` (Peng and Williams 1996).

        A greedy actor's value of a state is its highest Q, so this is the λ-return of those values.
        """
        _, returns = generalised_targets(fragment.steps, self.settings.gamma, self.settings.lambda_)
        return {"action": fragment.steps["action"], "value_target": returns}

    def loss(self, update: Update) -> dict[str, Array]:
        """`L = ½ (Q(s, a) - G)²`, as a mean over the steps."""
        q = stored_actions_q(update, dueling=False)
        error = q - update.batch["value_target"]
        return {
            "total_loss": 0.5 * update.mean(error * error),
            "mean_q": update.mean(q),
            "mean_td_error": update.mean(update.ops.abs(error)),
        }
