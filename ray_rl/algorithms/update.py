"""What a loss is given: one batch, and the networks' outputs on it. Memory, burn-in and successors are dealt with here,
so that a loss reads the same with and without them.
"""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from ray_rl.backends import Array
from ray_rl.core import Tree, tree
from ray_rl.core.weights import LOSS_WEIGHTS
from ray_rl.modules.layers.batch_norm import RENORM
from ray_rl.modules.layers.stacks import fold_time
from ray_rl.modules.network import Network
from ray_rl.modules.parts.critic import Critic


class ForwardPass:
    """One network's outputs on the batch, `[t, b, ...]`. Only the outputs that a loss reads are computed.

    `mode` is that of batch normalisation and of a user's own layers. Only a pass with a gradient is ever in "train".
    """

    def __init__(self, update: "Update", network: Network | Critic, weights: Tree, mode: str) -> None:
        self._ops, self._batch, self._burn_in = update.ops, update.batch, update.burn_in
        self._network, self._weights = network, weights
        self._mode = partial(update.network.mode, mode)
        self._mode_without_gradient = partial(update.network.mode, "eval" if mode == "train" else mode)

    @cached_property
    def now(self) -> Tree:
        """The outputs at the steps that are trained on."""
        if "next_time" not in self._batch:
            return self._all_steps
        return tree.select(self._all_steps, slice(self._batch["valid"].shape[0]))

    @cached_property
    def next(self) -> Tree:
        """The outputs at their successors, with no gradient."""
        ops, batch = self._ops, self._batch
        if "next_time" not in batch:
            with self._mode_without_gradient():
                return self._network.sequences(self._detached, batch["next_inputs"], batch["state"], batch["first"])
        width = batch["valid"].shape[1]
        rows = batch["next_time"] * width + ops.asarray(np.arange(width))
        return tree.apply(lambda x: ops.rows(x, rows), fold_time(ops, tree.apply(ops.stop_gradient, self._all_steps)))

    @cached_property
    def _detached(self) -> Tree:
        return tree.apply(self._ops.stop_gradient, self._weights)

    @cached_property
    def _all_steps(self) -> Tree:
        steps, state = (self._batch["inputs"], self._batch["first"]), self._batch["state"]
        if self._burn_in:
            inputs, first = tree.select(steps, slice(self._burn_in))
            with self._mode_without_gradient():
                state = self._network.burn_in(self._detached, inputs, state, first)
            steps = tree.select(steps, np.s_[self._burn_in :])
        with self._mode():
            return self._network.sequences(self._weights, steps[0], state, steps[1])


class CriticForwardPass(ForwardPass):
    """Each method returns a list, with one array for each Q-function. Discrete actions need no `action`."""

    _network: Critic

    def values(self, action: Array = None) -> list[Array]:
        return self._network.values(self._weights, self.now, action)

    def next_values(self, action: Array = None) -> list[Array]:
        return self._network.values(self._detached, self.next, action)

    def joint_values(self, action: Array = None, next_action: Array = None) -> tuple[list[Array], list[Array]]:
        """`values` and `next_values` from one pass, so that batch normalisation sees both kinds of input at once."""
        ops, features = self._ops, self._ops.concat([self.now, self.next], 0)
        actions = None if next_action is None else ops.concat([action, next_action], 0)
        with self._mode():
            both = self._network.values(self._weights, features, actions)
        halves = [ops.split(q, [self.now.shape[0]] * 2, 0) for q in both]
        return [now for now, _ in halves], [ops.stop_gradient(later) for _, later in halves]

    def values_for_actor(self, action: Array = None) -> list[Array]:
        """`values` for an actor to learn from: the gradient reaches the action alone."""
        return self._network.values(self._detached, self._ops.stop_gradient(self.now), action)


class Update:
    """The argument of `Algorithm.loss`. `batch` is a `Batch` in the backend's arrays, with the algorithm's columns.

    `coefficients` has the scheduled and adapted settings, and `groups` the parameter groups that learn in this step.
    """

    def __init__(
        self,
        network: Network,
        weights: Tree,
        target: Tree,
        batch: Mapping[str, Array],
        coefficients: dict[str, Array],
        *,
        groups: tuple[str, ...],
        burn_in: int = 0,
    ) -> None:
        self.ops, self.actions, self.recurrent = network.ops, network.module_spec.actions, network.recurrent
        self.batch, self.coefficients, self.groups, self.burn_in = batch, coefficients, groups, burn_in
        self.own_weights = weights.get(LOSS_WEIGHTS, {})
        # An on-policy loss compares its probabilities with the runner's, so it must compute them as the runner did.
        self.network, mode = network, "train" if "importance" in batch else "eval"
        self.policy = ForwardPass(self, network, weights, mode)
        self.target_policy = ForwardPass(self, network, target, "target")
        if network.critic:
            self.critic = CriticForwardPass(self, network.critic, weights, mode)
            self.target_critic = CriticForwardPass(self, network.critic, target, "target")
        if network.norm:
            network.norm.begin(coefficients[RENORM])
        self.valid = self.ops.to_float(batch["valid"])
        self._share = self.valid / self.ops.sum(self.valid)

    def mean(self, x: Array) -> Array:
        """The mean over the valid steps of `[t, b]`."""
        return self.ops.sum(x * self._share)

    def target(self, next_value: Array) -> Array:
        """The n-step target, with no gradient."""
        return self.ops.stop_gradient(self.batch["reward"] + self.batch["discount"] * next_value)

    def td_loss(self, error: Array, *, huber: float = False) -> Array:
        """Half the squared error, with the importance weights of prioritised replay. Beyond a size of `huber`, if that
        is given, it goes on in a straight line."""
        if not huber:
            return 0.5 * self.mean(self.batch["importance"] * error * error)
        near = self.ops.clip(error, -float(huber), float(huber))
        return self.mean(self.batch["importance"] * near * (error - 0.5 * near))
