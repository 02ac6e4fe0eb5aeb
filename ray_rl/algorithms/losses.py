"""The maths that losses share, as pure functions of a backend's arrays."""

import numpy as np

from ray_rl.algorithms.update import CriticForwardPass, Update
from ray_rl.backends import Array, Backend
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.spaces.actions import stretched
from ray_rl.modules.spaces.branches import Branches
from ray_rl.modules.spaces.masks import ILLEGAL

_H_SLOPE = 1e-3
_TINY = 1e-20


def critic_loss(update: Update, values: list[Array], next_value: Array, *, huber: float = 0.0) -> dict[str, Array]:
    """`Σ_i ½ (Q_i(s, a) - (r + γ next_value))²`, where `values` has each critic's Q of the stored actions.

    Returns "critic_loss", "mean_q", "mean_td_error" and "td_error".
    """
    target = update.target(next_value)
    errors = [(q - target) * update.valid for q in values]
    size = sum(update.ops.abs(error) for error in errors) / len(errors)
    return {
        "critic_loss": sum(update.td_loss(error, huber=huber) for error in errors),
        "mean_q": update.mean(values[0]),
        "mean_td_error": update.mean(size),
        "td_error": size,
    }


def stored_values(update: Update, critics: CriticForwardPass) -> list[Array]:
    """Each critic's Q of the batch's actions, `[t, b]`, whatever their space."""
    return of_stored_choices(update, critics.values(update.network.branches.box(update.ops, update.batch["action"])))


def of_stored_choices(update: Update, outputs: list[Array]) -> list[Array]:
    """Q of the batch's actions, given each critic's outputs for their Box entries."""
    ops = update.ops
    branches = update.network.branches
    if not branches.sizes:
        return outputs
    chosen = branches.chosen(ops, update.batch["action"])
    return [branches.value(ops, branches.values(ops, q), chosen) for q in outputs]


def bounded(update: Update, tanh: Array) -> Array:
    """The action that the policy makes of this tanh, given its actor's `overshoot`."""
    return stretched(update.ops, tanh, update.network.module_spec.heads.overshoot)


def q_table(ops: Backend, branches: Branches, outputs: Outputs, *, dueling: bool) -> Array:
    """A greedy actor's output for each choice of each branch; 0 for an illegal one.

    Duelling, it is `V + A - mean(A)` (Wang et al. 2016). A distributional actor has no "vf_preds", because it has
    already duelled on its logits.
    """
    scores = branches.scores(ops, outputs["action_dist_inputs"])
    legal = ops.to_float(scores > ILLEGAL)
    q = scores * legal
    if not dueling or "vf_preds" not in outputs:
        return q
    mean_advantage = ops.sum(q, -1) / ops.sum(legal, -1)
    return q + (outputs["vf_preds"][..., None] - mean_advantage)[..., None] * legal


def stored_actions_q(update: Update, *, dueling: bool) -> Array:
    """A greedy actor's Q of the batch's actions, `[t, b]`."""
    ops = update.ops
    branches = update.network.branches
    table = q_table(ops, branches, update.policy.now, dueling=dueling)
    return branches.value(ops, table, branches.chosen(ops, update.batch["action"]))


def projected(ops: Backend, probabilities: Array, returns: Array, low: float, high: float) -> Array:
    """The projection Φ of Bellemare et al. 2017, equation 7, onto evenly spaced atoms from `low` to `high`.

    Each of the `returns`, `[..., atoms]`, shares its probability between its two neighbours among them.
    """
    atoms, spacing = np.linspace(low, high, returns.shape[-1], retstep=True)
    distances = ops.abs(ops.clip(returns, low, high)[..., None] - ops.asarray(atoms))  # [..., return, atom]
    shares = ops.relu(1.0 - distances / float(spacing))
    return ops.sum(probabilities[..., None] * shares, -2)


def divergence(ops: Backend, probabilities: Array, other_logp: Array) -> Array:
    """`KL(p ‖ q) = Σ p (log p - log q)`, over the last axis."""
    return ops.sum(probabilities * (ops.log(probabilities + _TINY) - other_logp), -1)


def squash(ops: Backend, x: Array) -> Array:
    """`h(x) = sign(x) (√(|x| + 1) - 1) + εx` (Pohlen et al. 2018)."""
    return x / (ops.sqrt(ops.abs(x) + 1.0) + 1.0) + _H_SLOPE * x


def unsquash(ops: Backend, y: Array) -> Array:
    """The inverse of `squash`, in a form that keeps its precision in float32."""
    c = ops.abs(y) + (1 + _H_SLOPE)
    root = 2.0 * c / (1.0 + ops.sqrt(1.0 + 4 * _H_SLOPE * c))
    return y / (1.0 / (root + 1.0) + _H_SLOPE)
