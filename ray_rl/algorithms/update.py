"""What a loss is given: one batch, and the networks' outputs on it. Memory, burn-in and successors are dealt with here,
so that a loss reads the same with and without them.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from ray_rl.algorithms.networks import ColumnValueLayers, ObservationSequences, OwnParts
from ray_rl.algorithms.parts import ACTOR, CRITIC
from ray_rl.backends import Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError, SpecError
from ray_rl.core.weights import own_path, part_of
from ray_rl.modules.layers.batch_norm import RENORM
from ray_rl.modules.layers.stacks import Head, fold_time
from ray_rl.modules.network import Network
from ray_rl.modules.parts.critic import Critic


class ForwardPass:
    """One network's outputs on the batch, `[t, b, ...]`. Only the outputs that a loss reads are computed."""

    def __init__(
        self, update: "Update", network: Network | Critic | ObservationSequences, weights: Tree, mode: str
    ) -> None:
        """`mode` is that of batch normalisation and of a user's own layers. Only a pass with a gradient may "train"."""
        self._ops = update.ops
        self._batch = update.batch
        self._burn_in = update.burn_in
        self._network = network
        self._weights = weights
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
        """With replay, the outputs at their successors, with no gradient."""
        ops = self._ops
        batch = self._batch
        if "next_inputs" in batch:
            with self._mode_without_gradient():
                return self._network.sequences(self._detached, batch["next_inputs"], batch["state"], batch["first"])
        if "next_time" not in batch:
            raise ConfigError("only a batch from replay has successors. Use next_value in columns.", "algorithm")
        width = batch["valid"].shape[1]
        rows = batch["next_time"] * width + ops.asarray(np.arange(width))
        outputs = fold_time(ops, tree.apply(ops.stop_gradient, self._all_steps))
        return tree.apply(lambda x: ops.rows(x, rows), outputs)

    @cached_property
    def _detached(self) -> Tree:
        return tree.apply(self._ops.stop_gradient, self._weights)

    @cached_property
    def _all_steps(self) -> Tree:
        inputs = self._batch["inputs"]
        first = self._batch["first"]
        state = self._batch["state"]
        if self._burn_in:
            earlier_inputs, earlier_first = tree.select((inputs, first), slice(self._burn_in))
            with self._mode_without_gradient():
                state = self._network.burn_in(self._detached, earlier_inputs, state, earlier_first)
            inputs, first = tree.select((inputs, first), np.s_[self._burn_in :])
        with self._mode():
            return self._network.sequences(self._weights, inputs, state, first)


class ObservationForwardPass(ForwardPass):
    """That of an `ObservationNetwork`."""

    def of(self, obs: Tree) -> Array:
        """The outputs, with a gradient, for other observations: any `[t, b, ...]` like `batch["inputs"]["obs"]`."""
        return self._network.sequences(self._weights, {"obs": obs}, {}, tree.leaves(obs)[0])


class CriticForwardPass(ForwardPass):
    """Each method returns a list, with one array for each Q-function.

    `action` is the action's Box entries, `[t, b, size]`, if it has any. Each array is `[t, b]`, or with discrete
    choices `[t, b, choices]`.
    """

    _network: Critic

    @property
    def _heads(self) -> list[Tree]:
        return self._network.heads(self._weights)

    @property
    def _detached_heads(self) -> list[Tree]:
        return self._network.heads(self._detached)

    def values(self, action: Array = None) -> list[Array]:
        """Q at the steps that are trained on."""
        return self._network.values_of(self._heads, self.now, action)

    def next_values(self, action: Array = None) -> list[Array]:
        """Q at their successors, with no gradient for the critics."""
        return self._network.values_of(self._detached_heads, self.next, action)

    def joint_values(self, action: Array = None, next_action: Array = None) -> tuple[list[Array], list[Array]]:
        """`values` and `next_values` from one pass, so that batch normalisation sees both kinds of input at once."""
        ops = self._ops
        features = ops.concat([self.now, self.next], 0)
        actions = None if next_action is None else ops.concat([action, next_action], 0)
        with self._mode():
            both = self._network.values_of(self._heads, features, actions)
        steps = self.now.shape[0]
        halves = [ops.split(q, [steps, steps], 0) for q in both]
        return [now for now, _ in halves], [ops.stop_gradient(later) for _, later in halves]

    def values_for_actor(self, action: Array = None) -> list[Array]:
        """`values` for an actor to learn from: the gradient reaches the action alone."""
        return self._network.values_of(self._detached_heads, self._ops.stop_gradient(self.now), action)


class _ColumnCriticPass(CriticForwardPass):
    """A `ColumnValue` beside critics: one Q-function, on the features of their own pass."""

    def __init__(self, update: "Update", critics: CriticForwardPass, head: Tree, mode: str) -> None:
        super().__init__(update, critics._network, head, mode)
        self._critics = critics

    @property
    def now(self) -> Tree:
        return self._critics.now

    @property
    def next(self) -> Tree:
        return self._critics.next

    @property
    def _heads(self) -> list[Tree]:
        return [self._weights]

    @property
    def _detached_heads(self) -> list[Tree]:
        return [self._detached]


class _ColumnValuePass:
    """A `ColumnValue` beside the actor's value."""

    def __init__(self, update: "Update", layers: ColumnValueLayers, weights: Tree) -> None:
        self._update = update
        self._layers = layers
        self._weights = weights

    @cached_property
    def now(self) -> Array:
        return self._layers.state_values(self._weights, self._update.batch["inputs"], self._update.policy.now)


class _StateValuePass:
    """A `StateValue`, on the features of the critics' own pass."""

    def __init__(self, ops: Backend, critics: CriticForwardPass, head: Head, weights: Tree) -> None:
        self._ops = ops
        self._critics = critics
        self._head = head
        self._weights = weights

    @cached_property
    def now(self) -> Array:
        return self._values(self._weights, self._critics.now)

    @cached_property
    def next(self) -> Array:
        return self._values(tree.apply(self._ops.stop_gradient, self._weights), self._critics.next)

    def _values(self, weights: Tree, features: Array) -> Array:
        values = self._head.forward(self._ops, weights, fold_time(self._ops, features))
        return self._ops.reshape(values, tuple(features.shape[:2]))


class _ByName(dict[str, Any]):
    def __init__(self, lacking: str) -> None:
        self._lacking = lacking

    def __missing__(self, name: str) -> Any:
        raise ConfigError(f"the loss reads {name!r}, {self._lacking}: {list(self)}.", "algorithm")


class Update:
    """The argument of `loss`. Every array in it is `[t, b, ...]`: time, which is 1 without memory, and then batch."""

    parts: Mapping[str, Any]
    """Each part by name: a `ForwardPass` of a network, a function for a `DenseNetwork`, or a dict of `Variables`.
    A `ColumnValue` is like `critic` if there is one, and otherwise its `now` is `[t, b]`. So are the `now` and `next`
    of a `StateValue`."""

    targets: Mapping[str, Any]
    """The same for the target network of each part that has one. These have no gradient."""

    def __init__(
        self,
        network: Network,
        own: OwnParts,
        weights: Tree,
        target: Tree,
        batch: Mapping[str, Array],
        coefficients: dict[str, Array],
        *,
        learning: tuple[str, ...],
        burn_in: int = 0,
    ) -> None:
        self.ops = network.ops
        """The array operations: a `Backend`."""

        self.actions = network.module_spec.actions
        """`actions.distribution(ops, action_dist_inputs)` gives a sampled actor's distribution. `actions.feature_size`
        is the number of entries in a Box action, and `actions.dist_size` that of Discrete actions."""

        self.batch = batch
        """The columns. Without replay, those that `columns` gave. With it, "action", and the n-step "reward" and
        "discount". Both have "extra" and whatever `prepare` added. A bounded Box action runs from -1 to 1 here."""

        self.coefficients = coefficients
        """The current values of the `scheduled` settings, and of each `Coefficient`, by name."""

        self.learning = learning
        """The names of the parts that learn in this step."""

        self.recurrent = network.recurrent
        """Whether the model has memory."""

        self.network = network
        self.burn_in = burn_in
        # An on-policy loss compares its probabilities with the runner's, so it must compute them as the runner did.
        mode = "train" if "importance" in batch else "eval"
        self.parts = self._passes(own, weights, mode, "which is not among the parts with weights")
        self.targets = self._passes(own, target, "target", "which is not among the parts with target=True")
        if network.norm:
            network.norm.begin(coefficients.get(RENORM, 0.0))
        self.valid = self.ops.to_float(batch["valid"])
        """1 for a step, and 0 for padding."""

        self._share = self.valid / self.ops.sum(self.valid)

    @property
    def policy(self) -> ForwardPass:
        """`parts["actor"]`. Its outputs are "action_dist_inputs", with any mask applied, and any "vf_preds"."""
        return self.parts[ACTOR]

    @property
    def target_policy(self) -> ForwardPass:
        """`targets["actor"]`."""
        return self.targets[ACTOR]

    @property
    def critic(self) -> CriticForwardPass:
        """`parts["critic"]`."""
        return self.parts[CRITIC]

    @property
    def target_critic(self) -> CriticForwardPass:
        """`targets["critic"]`."""
        return self.targets[CRITIC]

    def mean(self, x: Array) -> Array:
        """The mean over the valid steps of `[t, b]`."""
        return self.ops.sum(self._for_each_step(x, "mean") * self._share)

    def target(self, next_value: Array) -> Array:
        """With replay, the n-step target, with no gradient."""
        next_value = self._for_each_step(next_value, "target")
        return self.ops.stop_gradient(self.batch["reward"] + self.batch["discount"] * next_value)

    def td_loss(self, error: Array, *, huber: float = False) -> Array:
        """With replay, half the squared error, with the importance weights of prioritised sampling.

        Beyond a size of `huber`, if that is given, it goes on in a straight line. True stands for 1.
        """
        error = self._for_each_step(error, "td_loss")
        if not huber:
            return 0.5 * self.mean(self.batch["importance"] * error * error)
        near = self.ops.clip(error, -float(huber), float(huber))
        return self.mean(self.batch["importance"] * near * (error - 0.5 * near))

    def _for_each_step(self, x: Array, method: str) -> Array:
        """A further axis would be broadcast against the batch's, which gives a number, and a wrong one."""
        if len(getattr(x, "shape", ())) > 2:
            raise SpecError(
                f"update.{method} takes one number for each step, {list(self.valid.shape)}, but got {list(x.shape)}. "
                "Sum over the last axis, or take [..., 0]."
            )
        return x

    def _passes(self, own: OwnParts, weights: Tree, mode: str, lacking: str) -> _ByName:
        critic = self.network.critic
        passes = _ByName(lacking)
        for name in dict.fromkeys(part_of(path, has_critic=critic is not None) for path in weights):
            if name == ACTOR:
                passes[name] = ForwardPass(self, self.network, weights, mode)
            elif name == CRITIC and critic:
                passes[name] = CriticForwardPass(self, critic, weights, mode)
            elif name in own.of_observations:
                passes[name] = ObservationForwardPass(self, own.of_observations[name], weights, mode)
            elif name in own.column_values and critic:
                passes[name] = _ColumnCriticPass(self, passes[CRITIC], weights[own_path(name)], mode)
            elif name in own.column_values:
                passes[name] = _ColumnValuePass(self, own.column_values[name], weights)
            elif name in own.state_values:
                passes[name] = _StateValuePass(
                    self.ops, passes[CRITIC], own.state_values[name], weights[own_path(name)]
                )
            elif name in own.dense:
                passes[name] = partial(own.dense[name].forward, self.ops, weights[own_path(name)])
            else:
                passes[name] = weights[own_path(name)]
        return passes
