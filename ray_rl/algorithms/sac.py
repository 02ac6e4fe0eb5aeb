"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018), and its discrete form (Christodoulou 2019)."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.critic_settings import CriticSettings
from ray_rl.algorithms.losses import critic_loss
from ray_rl.algorithms.parts import Actor, Critics, Parts, Variables
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.values import Fraction, Number, Positive, Schedule, none_if_auto
from ray_rl.core import Tree
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.spaces.actions import Actions, BoxActions, is_bounded
from ray_rl.modules.spaces.distributions import Categorical, SquashedGaussian
from ray_rl.modules.spaces.masks import ILLEGAL


class SACSettings(CriticSettings):
    twin_q: bool = True
    """Learn two critics, and use the lower of their values."""

    initial_alpha: Positive = 1.0
    """The starting temperature, which weights the entropy."""

    alpha_lr: Schedule | None = None
    """The temperature's learning rate; 0 fixes it. Left out: `lr`."""

    target_entropy: Annotated[Number | None, BeforeValidator(none_if_auto)] = None
    """The entropy that the temperature is tuned to reach. Left out, or `auto`: -1 for each entry of a Box action, or
    `discrete_entropy_share` of the most that the legal Discrete actions allow."""

    discrete_entropy_share: Fraction = 0.5
    """With Discrete actions and no `target_entropy`, the target as a share of the entropy of a uniform choice."""


class SAC(Algorithm):
    settings_type = SACSettings
    settings: SACSettings
    reports = ("total_loss", "critic_loss", "actor_loss", "alpha_loss", "alpha", "entropy", "mean_q", "mean_td_error")
    initial_settings = ("initial_alpha",)

    def parts(self, action_space: Any) -> Parts:
        if not (is_bounded(action_space) or isinstance(action_space, spaces.Discrete)):
            raise self.unsupported_actions(action_space, "Discrete actions, or Box actions with bounds", "PPO")
        log_alpha = np.array([math.log(self.settings.initial_alpha)], np.float32)
        return {
            "actor": Actor("squashed" if is_bounded(action_space) else "sampled", lr="actor_lr"),
            "critic": Critics(2 if self.settings.twin_q else 1, lr="critic_lr", target=True),
            "loss": Variables({"log_alpha": log_alpha}, lr="alpha_lr"),
        }

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        if not isinstance(actions, BoxActions):
            return {}
        shape = batch["valid"].shape
        return {"noise": actions.noise(rng, *shape), "next_noise": actions.noise(rng, *shape)}

    def loss(self, update: Update) -> dict[str, Array]:
        """Haarnoja et al. 2018, with the soft value `V(s) = E_π[min_j Q_j(s, a)] + α H(π(·|s))`:

        L_critic = Σ_i ½ (Q_i(s, a) - (r + γ V_target(s')))²
        L_actor = -V(s)
        L_alpha = log α (H(π(·|s)) - H_target)
        """
        ops = update.ops
        log_alpha = update.parts["loss"]["log_alpha"][0]
        alpha = ops.exp(ops.stop_gradient(log_alpha))

        next_action, next_entropy, expected = _under_policy(update, update.policy.next, "next_noise")
        values, next_values = self.critic_values(update, next_action)
        if not isinstance(update.actions, BoxActions):
            values = [ops.take(q, update.batch["action"]) for q in values]
        terms = critic_loss(update, values, expected(next_values) + alpha * next_entropy, huber=self.settings.huber)
        if "actor" not in update.learning:
            return terms | {"total_loss": terms["critic_loss"]}

        action, entropy, expected = _under_policy(update, update.policy.now, "noise")
        actor_loss = -update.mean(expected(update.critic.values_for_actor(action)) + alpha * entropy)
        alpha_loss = log_alpha * ops.stop_gradient(update.mean(entropy - self._target_entropy(update)))
        return terms | {
            "total_loss": terms["critic_loss"] + actor_loss + alpha_loss,
            "actor_loss": actor_loss,
            "alpha_loss": alpha_loss,
            "alpha": alpha,
            "entropy": update.mean(entropy),
        }

    def critic_values(self, update: Update, next_action: Array) -> tuple[list[Array], list[Array]]:
        """Each critic's Q of the stored action, and the Q at the successor that its target is made from."""
        return update.critic.values(update.batch["action"]), update.target_critic.next_values(next_action)

    def derived_settings(self, actions: Actions) -> dict[str, Any]:
        return {"target_entropy": -actions.feature_size} if isinstance(actions, BoxActions) else {}

    def _target_entropy(self, update: Update) -> Array:
        if self.settings.target_entropy is not None:
            return self.settings.target_entropy
        if derived := self.derived_settings(update.actions):
            return float(derived["target_entropy"])
        ops = update.ops
        choices = ops.sum(ops.to_float(update.policy.now["action_dist_inputs"] > ILLEGAL), -1)
        return self.settings.discrete_entropy_share * ops.log(choices)


def _under_policy(update: Update, outputs: Outputs, noise: str) -> tuple[Array, Array, Callable[[list[Array]], Array]]:
    """The action to ask the critics about, the entropy, and a function that gives the expectation of their lowest Q.

    These come from one sample of a Box action, or from all the Discrete ones, for which the action is None.
    """
    ops = update.ops
    if isinstance(update.actions, BoxActions):
        action, logp = SquashedGaussian(ops, outputs["action_dist_inputs"]).action_and_logp(update.batch[noise])
        return action, -logp, partial(reduce, ops.minimum)
    policy = Categorical(ops, outputs["action_dist_inputs"])

    def expected(values: list[Array]) -> Array:
        return ops.sum(ops.exp(policy.log_probs) * reduce(ops.minimum, values), -1)

    return None, policy.entropy(), expected
