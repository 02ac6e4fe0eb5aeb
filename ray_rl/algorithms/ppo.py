"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.parts import Actor, Coefficient, Parts
from ray_rl.algorithms.returns import generalised_targets
from ray_rl.algorithms.update import Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import Chance, OnPolicySettings
from ray_rl.config.needs import GAUSSIAN_ACTIONS, Need, setting
from ray_rl.config.run_defaults import FIRST_GAMMA
from ray_rl.config.self_play import switched
from ray_rl.config.values import Fraction, NonNegative, Number, Positive, Schedule
from ray_rl.core import Metrics, Tree
from ray_rl.core.fragment import Fragment, Steps
from ray_rl.modules.exploration import ExplorationSpec
from ray_rl.modules.python_state import is_ours
from ray_rl.modules.spaces.actions import Actions

KL_TARGET = 0.02
_RECURRENT_KL_PER_ENTRY = 0.003

_PENALTY = Need("a kl_coeff above 0", lambda settings: settings.kl_coeff or not settings.use_kl_loss, "RLlib's is 0.2")
_NO_LR = Need("an lr that is left out", lambda settings: settings.lr is None or settings.lr_kl_target is None)
_BOX_ACTIONS = replace(
    GAUSSIAN_ACTIONS, met=lambda policy: policy.gaussian_actions or not policy.settings.noise_correlation
)


class PPOSettings(OnPolicySettings):
    in_reward_units: ClassVar = ("vf_clip_param",)

    gamma: Fraction | None = None  # type: ignore[assignment]
    """The discount factor. Left out: it [follows the episodes' length](algorithms.md#the-discount), from 0.99 up
    to 0.999, or in self-play down to 0.5."""

    lr_kl_target: Positive | Literal["auto"] | None = setting("auto", needs=_NO_LR)
    """While a training batch moves the policy by more than this KL divergence, an `lr` that was left out
    [falls](algorithms.md#the-learning-rate). With `null` it stays fixed. `auto` is 0.02, but with memory at most 0.003
    for each entry of a Box action."""

    noise_correlation: Chance = setting([[0, 0.9], [150_000, 0.0]], needs=_BOX_ACTIONS)
    """The correlation of each step's noise on Box actions with the step before's, in training: a number or a schedule.
    It [finds distant rewards](algorithms.md#exploring)."""

    lambda_: Fraction = Field(0.95, alias="lambda")
    """The λ of generalised advantage estimation. 1 uses sampled returns alone, and 0 one-step TD errors. In
    self-play the default is 0.7, since the later moves of a game are mostly noise to an earlier one."""

    standardize_advantages: bool = True
    """Give each training batch's advantages a mean of 0 and a standard deviation of 1."""

    clip_param: Schedule = 0.2
    """How far the probability ratio may move from 1: a number or a schedule."""

    entropy_coeff: Schedule | None = None
    """The weight of the entropy bonus: a number or a schedule. Left out: 0.01, or 0.05 in self-play. With Box
    actions it [starts at 0.01 or less, and ends](algorithms.md#exploring)."""

    vf_loss_coeff: NonNegative = 0.5
    """The weight of the value function's squared error in the loss."""

    vf_clip_param: Positive | None = None
    """A cap on each step's squared value error. Left out: no cap."""

    kl_coeff: NonNegative = 0.0
    """The starting weight of a KL penalty. 0 for none."""

    use_kl_loss: bool | None = setting(None, needs=_PENALTY)
    """`false` switches the KL penalty off, whatever `kl_coeff` is. Left out: it is on if `kl_coeff` is above 0."""

    kl_target: Positive = setting(0.01, needs="kl_coeff")
    """The KL divergence for each training batch that `kl_coeff` is adapted to reach."""

    kl_tolerance: Annotated[Number, Field(ge=1)] = setting(1.5, needs="kl_coeff")
    """The factor by which the KL divergence may miss `kl_target` before `kl_coeff` changes."""

    kl_increase: Annotated[Number, Field(ge=1)] = setting(2.0, needs="kl_coeff")
    """What `kl_coeff` is multiplied by when the KL divergence is too high. When that is too low, it is halved."""

    kl_cutoff_coeff: NonNegative = 5.0
    """The weight of a penalty on each step's KL divergence beyond `clip_param` squared. 0 gives the paper's loss."""

    @model_validator(mode="before")
    @classmethod
    def _for_a_users_class(cls, values: Any) -> Any:
        """Its validators and needs may compute with `gamma`, so that is a number unless `null` is given."""
        if is_ours(cls) or cls.model_fields["gamma"].default is not None:
            return values
        return {"gamma": FIRST_GAMMA} | values

    @model_validator(mode="before")
    @classmethod
    def _for_self_play(cls, values: Any) -> Any:
        """A game's rules take a larger network than a motor task's, and its noisy outcomes bear fewer passes."""
        if switched(values.get("self_play")) is None:
            return values
        defaults: dict[str, Any] = {}
        if cls.model_fields["num_epochs"].default is None:
            defaults["num_epochs"] = 4
        if "lambda_" not in values:
            defaults["lambda"] = 0.7
        if not (values.get("rl_module") or values.get("checkpoint")):
            defaults["model"] = {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu", "vf_share_layers": True}
        return defaults | values


class PPO(Algorithm):
    settings_type = PPOSettings
    settings: PPOSettings
    scheduled = ("clip_param", "entropy_coeff")
    reports = ("total_loss", "policy_loss", "vf_loss", "entropy", "mean_kl_loss", "clip_fraction")

    def parts(self, action_space: Any) -> Parts:
        parts: Parts = {"actor": Actor(value=True)}
        if self.settings.kl_coeff and self.settings.use_kl_loss is not False:
            parts["kl_coeff"] = Coefficient(self.settings.kl_coeff)
        return parts

    @property
    def gamma(self) -> float:
        assert self.settings.gamma is not None
        return self.settings.gamma

    def exploration_spec(self) -> ExplorationSpec:
        return ExplorationSpec(correlation=self.settings.noise_correlation)

    def derived_settings(self, actions: Actions) -> dict[str, Any]:
        """The more entries share the noise, the less each one's share is seen to cost, so the less holds it down.
        That bonus ends, or the policy would come to rely on noise that it will not have once it is in use.

        In self-play a policy that is certain meets only its own favourite positions.
        """
        if actions.gaussian_size:
            return {"entropy_coeff": [[0, 0.02 / max(actions.gaussian_size, 2)], [300_000, 0.0]]}
        return {"entropy_coeff": 0.05 if self.settings.self_play else 0.01}

    def lr_kl_target(self, actions: Actions, *, recurrent: bool) -> float | None:
        """Each sequence starts from the state that the former weights made, so with memory the divergence that is
        measured leaves out how far a change carries over an episode. Fine control is lost to that first.
        """
        if self.settings.lr_kl_target != "auto":
            return self.settings.lr_kl_target
        if recurrent and actions.gaussian_size:
            return min(KL_TARGET, _RECURRENT_KL_PER_ENTRY * actions.gaussian_size)
        return KL_TARGET

    def columns(self, fragment: Fragment) -> dict[str, Tree]:
        steps = fragment.steps
        advantage, value_target = self.targets(steps)
        return {
            "action": steps["action"],
            "logp": steps["logp"],
            "action_dist_inputs": steps["action_dist_inputs"],
            "advantage": advantage,
            "value_target": value_target,
        }

    def targets(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """Generalised advantages, and the targets of the value function."""
        return generalised_targets(steps, self.gamma, self.settings.lambda_)

    def prepare(self, batch: Mapping[str, Tree], actions: Actions, rng: np.random.Generator) -> dict[str, Tree]:
        """Standardise the advantages over the whole training batch."""
        advantage = batch["advantage"][batch["valid"]]
        if advantage.size < 2 or not self.settings.standardize_advantages:
            return {}
        return {"advantage": (batch["advantage"] - advantage.mean()) / (advantage.std() + np.float32(1e-8))}

    def loss(self, update: Update) -> dict[str, Array]:
        """The clipped surrogate objective (Schulman et al. 2017, equations 7 to 9), with `r = π(a|s) / π_old(a|s)`:

        L = -min(r A, clip(r, 1 - ε, 1 + ε) A) + c_vf (V(s) - V_target)² - c_entropy H(π)
            + c_kl KL + c_cutoff max(KL - ε², 0),    where KL = KL(π_old(·|s) ‖ π(·|s))

        Clipping stops rewarding a step that has moved too far, but nothing in it pulls that step back when others drag
        it along. Once a task is solved the advantages are noise, and that drift undoes the solution. The last term
        pulls back (as in Wang et al. 2019). Ratios within the clip have a KL below about ε² / 2, and so pay nothing.
        """
        ops = update.ops
        actions = update.actions
        batch = update.batch
        mean = update.mean
        outputs = update.policy.now
        coefficients = update.coefficients
        policy = actions.distribution(ops, outputs["action_dist_inputs"])

        ratio = ops.exp((policy.logp(batch["action"]) - batch["logp"]) * update.valid)
        clipped = ops.clip(ratio, 1.0 - coefficients["clip_param"], 1.0 + coefficients["clip_param"])
        policy_loss = -mean(ops.minimum(ratio * batch["advantage"], clipped * batch["advantage"]))

        vf_loss = self.value_loss(update)
        entropy = mean(policy.entropy())
        step_kl = actions.distribution(ops, batch["action_dist_inputs"]).kl(policy)
        kl = mean(step_kl)
        loss = policy_loss + self.settings.vf_loss_coeff * vf_loss
        if self.settings.entropy_coeff != 0:
            loss = loss - coefficients["entropy_coeff"] * entropy
        if "kl_coeff" in coefficients:
            loss = loss + coefficients["kl_coeff"] * kl
        if self.settings.kl_cutoff_coeff:
            cutoff = coefficients["clip_param"] * coefficients["clip_param"]
            loss = loss + self.settings.kl_cutoff_coeff * mean(ops.maximum(step_kl - cutoff, 0.0))

        clip_fraction = mean(ops.to_float(ratio != clipped))
        return {
            "total_loss": loss,
            "policy_loss": policy_loss,
            "vf_loss": vf_loss,
            "entropy": entropy,
            "mean_kl_loss": kl,
            "clip_fraction": clip_fraction,
        }

    def value_loss(self, update: Update) -> Array:
        error = update.policy.now["vf_preds"] - update.batch["value_target"]
        squared = error * error
        if self.settings.vf_clip_param is not None:
            squared = update.ops.minimum(squared, self.settings.vf_clip_param)
        return update.mean(squared)

    def after_update(self, metrics: Metrics, values: Mapping[str, Any]) -> dict[str, Any]:
        """Schulman et al. 2017, section 4: raise or halve the penalty when the KL is too far off its target."""
        if "kl_coeff" not in values:
            return {}
        off = metrics["mean_kl_loss"] / self.settings.kl_target
        factor = 1.0
        if off > self.settings.kl_tolerance:
            factor = self.settings.kl_increase
        elif off < 1 / self.settings.kl_tolerance:
            factor = 0.5
        return {"kl_coeff": min(max(values["kl_coeff"] * factor, 1e-4), 1e4)}
