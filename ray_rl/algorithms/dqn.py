"""Deep Q-learning (Mnih et al. 2015), double (van Hasselt et al. 2016) and duelling (Wang et al. 2016).

It can also be distributional (Bellemare et al. 2017) and noisy (Fortunato et al. 2018), which together make Rainbow.
With a recurrent model it is R2D2 (Kapturowski et al. 2019). An action of several choices has a branch for each.
"""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, model_validator

from ray_rl.algorithms.base import Algorithm
from ray_rl.algorithms.losses import divergence, projected, q_table, squash, stored_actions_q, unsquash
from ray_rl.algorithms.parts import Actor, Parts
from ray_rl.algorithms.update import ForwardPass, Update
from ray_rl.backends import Array
from ray_rl.config.algorithm import Chance, ExplorationSettings, ReplaySettings
from ray_rl.config.needs import Need, setting
from ray_rl.config.values import Count, Decay, Fraction, Number, Positive, Size, SizeOrRange, lower
from ray_rl.modules.exploration import ExplorationSpec
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.spaces.masks import ILLEGAL

_MOST_SHARES = 100_000_000  # the distributional target has an array with so many numbers
_ATOMS = Need("num_atoms above 1", lambda settings: settings.num_atoms > 1 or "num_atoms" in settings.model_fields_set)
_ONE_ATOM = Need("a TD error", lambda settings: settings.num_atoms == 1, "with num_atoms, the loss is a cross-entropy")
_ONE_ATOM_IF_ON = replace(_ONE_ATOM, met=lambda settings: settings.num_atoms == 1 or not settings.advantage_learning)
_IF_MSE = replace(_ONE_ATOM, met=lambda settings: settings.num_atoms == 1 or settings.td_error_loss_fn != "mse")
_ADVANTAGE_LEARNING = 0.7


class DQNSettings(ExplorationSettings, ReplaySettings):
    train_batch_size: Size = 128

    n_step: SizeOrRange = 3

    training_intensity: Positive | None = 32

    grad_clip: Positive | None = 10

    prioritized_replay: bool = False
    """Sample steps with large TD errors more often. Giving any of its settings turns it on."""

    target_network_update_freq: Count = 200

    tau: Fraction | None = 1.0

    epsilon: Chance = [[0, 1.0], [10_000, 0.05]]  # noqa: RUF012
    """The chance of a random legal action: a number or a schedule."""

    temperature: Positive | None = None
    """Explore by drawing actions from the softmax of Q over this, as well as by `epsilon`. Left out: take the best."""
    noisy: bool = False
    """Explore by learned noise on the heads' weights. Set `epsilon` to 0 to explore by that alone."""
    sigma0: Positive = setting(0.5, needs="noisy")
    """The starting size of that noise, which each layer divides by the square root of its inputs."""
    num_atoms: Size = 1
    """Above 1, learn the distribution of each action's return, over this many values from `v_min` to `v_max`."""
    v_min: Number = setting(-10.0, needs=_ATOMS)
    """The lowest return that the distribution can hold."""
    v_max: Number = setting(10.0, needs=_ATOMS)
    """The highest return that the distribution can hold."""
    double_q: bool = True
    """Double Q-learning: the network chooses the next action, and the target network values it."""

    dueling: bool = True
    """Compute Q as a state value plus an advantage, less the mean advantage of the legal actions."""

    td_error_loss_fn: Annotated[Literal["huber", "mse"] | None, BeforeValidator(lower)] = setting(None, needs=_IF_MSE)
    """The loss on the TD error: `huber`, which is straight beyond 1, or `mse`. Left out: `mse` with
    `normalize_rewards`, where `huber` would make light of rare, large rewards, and otherwise `huber`."""

    advantage_learning: Decay | None = setting(None, needs=_ONE_ATOM_IF_ON)
    """How firmly each action's shortfall from the best is held to the target network's, which averages out the noise in
    the actions' ranking. Left out: 0.7 if the model has `layer_norm` and duels, and otherwise 0."""

    use_h_function: bool | None = None
    """Rescale returns by R2D2's square-root function. Left out: on when the model is recurrent and has one atom."""

    @property
    def huber(self) -> bool:
        if self.td_error_loss_fn is None:
            return not self.normalize_rewards
        return self.td_error_loss_fn == "huber"

    @property
    def in_reward_units(self) -> tuple[str, ...]:  # type: ignore[override]
        knee = ("td_error_loss_fn",) if self.td_error_loss_fn == "huber" else ()
        return ("num_atoms", "temperature", *knee)

    @model_validator(mode="before")
    @classmethod
    def _with_priorities(cls, values: Any) -> Any:
        if any("prioritized_replay_" in str(name) for name in values):
            return {"prioritized_replay": True} | values
        return values

    @model_validator(mode="after")
    def _support_is_usable(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min ({self.v_min:g}) should be below v_max ({self.v_max:g})")
        if self.num_atoms**2 * self.train_batch_size > _MOST_SHARES:
            raise ValueError(f"num_atoms squared, times train_batch_size, should be at most {_MOST_SHARES:,}")
        return self


class R2D2Settings(DQNSettings):
    prioritized_replay: bool = True

    target_network_update_freq: Count = 500

    @model_validator(mode="before")
    @classmethod
    def _with_memory(cls, values: Any) -> Any:
        model = values.get("model") or {}
        if not isinstance(model, dict) or values.get("rl_module") or model.get("core") or "use_lstm" in model:
            return values
        return values | {"model": model | {"use_lstm": True}}


class DQN(Algorithm):
    settings_type = DQNSettings
    settings: DQNSettings
    reports = ("total_loss", "mean_q", "mean_td_error")
    scheduled = ("epsilon",)
    exploration = "epsilon"

    def parts(self, action_space: Any) -> Parts:
        settings = self.settings
        actor = Actor(
            "greedy",
            value=settings.dueling,
            atoms=settings.num_atoms,
            support=(settings.v_min, settings.v_max) if settings.num_atoms > 1 else None,
            weight_noise=settings.sigma0 if settings.noisy else None,
            target=True,
        )
        return {"actor": actor}

    def exploration_spec(self) -> ExplorationSpec:
        return ExplorationSpec(temperature=self.settings.temperature, parameter_noise=self.settings.parameter_noise)

    def fixed_settings(self, *, recurrent: bool) -> dict[str, Any]:
        rescaled = self.settings.use_h_function
        if rescaled is None:
            rescaled = recurrent and self.settings.num_atoms == 1
        return {"use_h_function": rescaled}

    def loss(self, update: Update) -> dict[str, Array]:
        """The TD error of Q-learning (Mnih et al. 2015), in its double form (van Hasselt et al. 2016, equation 4):

        L = ½ (Q(s, a) - (r + γ Q_target(s', argmax_a' Q(s', a'))))²

        Advantage learning (Bellemare et al. 2016) magnifies each `gap = max Q(s, ·) - Q(s, a)` by `1 / (1 - α)`. Here
        Q stays the true value, so it takes `α / (1 - α) (gap - gap_target)` from the error instead.
        """
        ops = update.ops
        settings = self.settings
        branches = update.network.branches
        q = stored_actions_q(update, dueling=settings.dueling)
        chooser = update.policy if settings.double_q else update.target_policy
        best = ops.argmax(branches.scores(ops, chooser.next["action_dist_inputs"]))
        rescaled = self.fixed_settings(recurrent=update.recurrent)["use_h_function"]
        mean_q = update.mean(unsquash(ops, q) if rescaled else q)
        if settings.num_atoms > 1:
            error = self._divergence(update, best, rescaled=rescaled) * update.valid
            loss = update.mean(update.batch["importance"] * error)
            return {"total_loss": loss, "mean_q": mean_q, "mean_td_error": update.mean(error), "td_error": error}

        next_q = branches.value(ops, q_table(ops, branches, update.target_policy.next, dueling=settings.dueling), best)
        target = squash(ops, update.target(unsquash(ops, next_q))) if rescaled else update.target(next_q)
        error = q - target
        if share := self._advantage_learning(update):
            error = error - share / (1 - share) * (_gap(update, update.policy) - _gap(update, update.target_policy))
        error = error * update.valid
        return {
            "total_loss": update.td_loss(error, huber=settings.huber),
            "mean_q": mean_q,
            "mean_td_error": update.mean(ops.abs(error)),
            "td_error": error,
        }

    def _advantage_learning(self, update: Update) -> float:
        if self.settings.advantage_learning is not None:
            return self.settings.advantage_learning
        module_spec = update.network.module_spec
        is_normalised = module_spec.rl_module is None and module_spec.resolved_model.layer_norm
        return _ADVANTAGE_LEARNING if is_normalised and self.settings.dueling else 0.0

    def _divergence(self, update: Update, best: Array, *, rescaled: bool) -> Array:
        """Bellemare et al. 2017, equation 7: `KL(Φ(r + γ Z_target(s', a*)) ‖ Z(s, a))`, `[t, b]`."""
        ops = update.ops
        batch = update.batch
        settings = self.settings

        def logp_of(outputs: Outputs, chosen: Array) -> Array:
            taken = ops.one_hot(chosen[..., 0], update.actions.dist_size)
            return ops.sum(outputs["atom_logp"] * taken[..., None], -2)

        atoms = ops.asarray(np.linspace(settings.v_min, settings.v_max, settings.num_atoms))
        if rescaled:
            atoms = unsquash(ops, atoms)
        returns = batch["reward"][..., None] + batch["discount"][..., None] * atoms
        if rescaled:
            returns = squash(ops, returns)
        probabilities = ops.exp(logp_of(update.target_policy.next, best))
        target = projected(ops, probabilities, returns, settings.v_min, settings.v_max)
        chosen = update.network.branches.chosen(ops, batch["action"])
        return divergence(ops, target, logp_of(update.policy.now, chosen))


def _gap(update: Update, network: ForwardPass) -> Array:
    """How far the stored action's Q falls short of the best legal one's."""
    ops = update.ops
    branches = update.network.branches
    scores = branches.scores(ops, network.now["action_dist_inputs"])
    scores_if_legal = ops.where(scores > ILLEGAL, scores, 0.0)
    chosen = branches.chosen(ops, update.batch["action"])
    return branches.value(ops, scores_if_legal, ops.argmax(scores)) - branches.value(ops, scores_if_legal, chosen)


class R2D2(DQN):
    settings_type = R2D2Settings
