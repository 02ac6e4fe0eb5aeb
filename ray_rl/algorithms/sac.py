"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018), its discrete form (Christodoulou 2019), and
both at once for an action with parts of each kind (Delalleau et al. 2019).
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, model_validator

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.critic_settings import CriticSettings, overshoot_of
from ray_rl.algorithms.losses import bounded, critic_loss, of_stored_choices
from ray_rl.algorithms.parts import CRITIC, Actor, Critics, Parts, Variables
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.needs import Need, PolicyNeed, setting
from ray_rl.config.values import Fraction, Number, Positive, Schedule, Size, SizeOrRange, lower, none_if_auto
from ray_rl.core import Tree
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.spaces.action_spaces import boxes_in
from ray_rl.modules.spaces.actions import Actions, is_bounded
from ray_rl.modules.spaces.distributions import Categorical, SquashedGaussian
from ray_rl.modules.spaces.masks import ILLEGAL

_FIRST_ALPHA_WHEN_SCALED = 0.01  # scaled returns are near 1, so a step's reward is near this
_PAPERS_ENTROPY = -1  # for each entry of a Box action
_HIGHEST_ENTROPY = -0.15
_ENTRIES_AT_HIGHEST_ENTROPY = 3

_NO_TARGET = Need(
    "a target_entropy that is left out",
    lambda settings: settings.target_entropy is None or settings.entropy_per_entry == _PAPERS_ENTROPY,
)
_BOX_ACTIONS = PolicyNeed(
    "Box actions",
    lambda policy: boxes_in(policy.action_space) or policy.settings.entropy_per_entry in (None, _PAPERS_ENTROPY),
    "discrete ones have discrete_entropy_share",
)


class SACSettings(CriticSettings):
    default_overshoot: ClassVar = 0.35  # the default entropy keeps the median action up to 0.22 from a bound

    train_batch_size: Size = 128

    n_step: SizeOrRange = 3

    adam_epsilon: Positive = 1e-8

    twin_q: bool = True
    """Learn two critics, and use the lower of their values."""

    policy_delay: Size = 2
    """Updates of the critics for each update of the actor and the temperature."""

    initial_alpha: Positive | None = None
    """The starting temperature, which weights the entropy. Left out: 0.01 with `normalize_rewards`, and otherwise 1."""

    alpha_lr: Schedule | None = None
    """The temperature's learning rate; 0 fixes it. Left out: `lr`."""

    target_entropy: Annotated[Number | None, BeforeValidator(none_if_auto)] = None
    """The entropy that the temperature is tuned to reach. Left out: `entropy_per_entry` for each entry of a Box
    action, plus `discrete_entropy_share` of the most that the legal discrete choices allow. `auto` is the same, with
    the paper's -1 for each entry."""

    entropy_per_entry: Number | None = setting(None, needs=[_NO_TARGET, _BOX_ACTIONS])
    """The target entropy of each entry of a Box action. Left out: -0.15, and [less](algorithms.md#sac) if there are
    over three."""

    discrete_entropy_share: Fraction = 0.5
    """With discrete actions and no `target_entropy`, the target as a share of the entropy of a uniform choice."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_papers_target(cls, values: Any) -> Any:
        if lower(values.get("target_entropy")) == "auto":
            return {"entropy_per_entry": _PAPERS_ENTROPY} | values
        return values

    @property
    def in_reward_units(self) -> tuple[str, ...]:  # type: ignore[override]
        """A temperature that is never tuned stays in the units that it starts in."""
        fixed = ("alpha_lr",) if self.alpha_lr == 0 else ()
        return (*CriticSettings.in_reward_units, "initial_alpha", *fixed)

    @property
    def first_alpha(self) -> float:
        return self.initial_alpha or (_FIRST_ALPHA_WHEN_SCALED if self.normalize_rewards else 1.0)


class SAC(Algorithm):
    settings_type = SACSettings
    settings: SACSettings
    reports = ("total_loss", "critic_loss", "actor_loss", "alpha_loss", "alpha", "entropy", "mean_q", "mean_td_error")
    initial_settings = ("initial_alpha",)
    falling_rates: ClassVar = {
        "lr": [[0, 1e-3], [100_000, 1e-4]],  # at a constant 1e-3, a good policy keeps being lost again
        "actor_lr": [[0, 3e-4], [100_000, 1e-4]],  # a faster actor chases its young critics' errors
    }

    def parts(self, action_space: Any) -> Parts:
        boxes = boxes_in(action_space)
        if not all(map(is_bounded, boxes)):
            raise self.unsupported_actions(action_space, "discrete actions, or Box actions with bounds", "PPO")
        actor = Actor("sampled", lr="actor_lr")
        if boxes:
            actor = Actor("squashed", lr="actor_lr", overshoot=overshoot_of(self))
        log_alpha = np.array([math.log(self.settings.first_alpha)], np.float32)
        return {
            "actor": actor,
            "critic": Critics(2 if self.settings.twin_q else 1, lr="critic_lr", target=True),
            "loss": Variables({"log_alpha": log_alpha}, lr="alpha_lr"),
        }

    def resting_parts(self, step: int) -> tuple[str, ...]:
        return ("actor", "loss") if step % self.settings.policy_delay else ()

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        if not actions.box_size:
            return {}
        shape = (*batch["valid"].shape, actions.box_size)
        return {name: rng.standard_normal(shape, np.float32) for name in ("noise", "next_noise")}

    def loss(self, update: Update) -> dict[str, Array]:
        """Haarnoja et al. 2018, with the soft value `V(s) = E_π[min_j Q_j(s, a)] + α H(π(·|s))`:

        L_critic = Σ_i ½ (Q_i(s, a) - (r + γ V_target(s')))²
        L_actor = -V(s)
        L_alpha = log α (H(π(·|s)) - H_target)
        """
        ops = update.ops
        log_alpha = update.parts["loss"]["log_alpha"][0]
        alpha = ops.exp(ops.stop_gradient(log_alpha))

        following = PolicySample(update, update.policy.next, "next_noise")
        values, next_values = stored_and_next_values(update, CRITIC, following.box)
        next_value = following.expected(next_values) + alpha * following.entropy
        terms = critic_loss(update, values, next_value, huber=self.settings.huber)
        if "actor" not in update.learning:
            return terms | {"total_loss": terms["critic_loss"]}

        policy = PolicySample(update, update.policy.now, "noise")
        entropy = policy.entropy
        actor_loss = -update.mean(policy.expected(update.critic.values_for_actor(policy.box)) + alpha * entropy)
        alpha_loss = log_alpha * ops.stop_gradient(update.mean(entropy - self._target_entropy(update)))
        return terms | {
            "total_loss": terms["critic_loss"] + actor_loss + alpha_loss,
            "actor_loss": actor_loss,
            "alpha_loss": alpha_loss,
            "alpha": alpha,
            "entropy": update.mean(entropy),
        }

    def derived_settings(self, actions: Actions) -> dict[str, Any]:
        return {} if actions.choices else {"target_entropy": self._box_entropy(actions.box_size)}

    def _target_entropy(self, update: Update) -> Array:
        if self.settings.target_entropy is not None:
            return self.settings.target_entropy
        if derived := self.derived_settings(update.actions):
            return float(derived["target_entropy"])
        ops = update.ops
        logits = update.network.branches.scores(ops, update.policy.now["action_dist_inputs"])
        uniform = ops.sum(ops.log(ops.sum(ops.to_float(logits > ILLEGAL), -1)), -1)
        return self.settings.discrete_entropy_share * uniform + self._box_entropy(update.actions.box_size)

    def _box_entropy(self, entries: int) -> float:
        """By default a few entries get much noise, which gets past the first habit that works. More entries share it:
        each one's variance falls as `1 / entries`.
        """
        if self.settings.entropy_per_entry is not None:
            return entries * self.settings.entropy_per_entry
        crowding = max(entries / _ENTRIES_AT_HIGHEST_ENTROPY, 1)
        return entries * (_HIGHEST_ENTROPY - 0.5 * math.log(crowding))


def stored_and_next_values(update: Update, part: str, next_action: Array) -> tuple[list[Array], list[Array]]:
    """Each of a part's Q-functions: its Q of the stored action, and its outputs at the successor for the target.

    Without a target network, both come from one pass. The stored actions and the policy's next ones are distributed
    differently, so were a batch norm to see them apart, the two sides of the Bellman equation would come from two
    different functions.
    """
    action = update.network.branches.box(update.ops, update.batch["action"])
    if part in update.targets:
        values = update.parts[part].values(action)
        next_values = update.targets[part].next_values(next_action)
    else:
        values, next_values = update.parts[part].joint_values(action, next_action)
    return of_stored_choices(update, values), next_values


class PolicySample:
    """The policy at each step, as the loss sees it: one sample of the Box entries, and all the discrete choices."""

    def __init__(self, update: Update, outputs: Outputs, noise: str) -> None:
        ops = update.ops
        branches = update.network.branches
        inputs = outputs["action_dist_inputs"]
        self._ops = ops
        self._branches = branches
        self.box: Array = None
        self.entropy: Array = 0.0
        if branches.box_size:
            tanh, logp = SquashedGaussian(ops, branches.gaussian(ops, inputs)).action_and_logp(update.batch[noise])
            self.box = bounded(update, tanh)
            self.entropy = -logp
        if branches.sizes:
            choices = Categorical(ops, branches.scores(ops, inputs))
            self._probabilities = ops.exp(choices.log_probs)
            self.entropy = self.entropy + ops.sum(choices.entropy(), -1)

    def expected(self, values: list[Array]) -> Array:
        """The expectation of the lowest Q, given each critic's outputs for `box`."""
        ops = self._ops
        branches = self._branches
        if not branches.sizes:
            return reduce(ops.minimum, values)
        tables = [branches.choice_values(ops, branches.values(ops, q), self._probabilities) for q in values]
        return branches.mean(ops, ops.sum(self._probabilities * reduce(ops.minimum, tables), -1))
