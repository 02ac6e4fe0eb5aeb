"""The Q-functions of SAC, CrossQ, DDPG and TD3, which are separate from the policy's module."""

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.modules.actions import BoxActions
from ray_rl.modules.batch_norm import BatchRenorm
from ray_rl.modules.encoder import Encoder
from ray_rl.modules.layers import Head, fold_time, unfold_time
from ray_rl.modules.module_spec import ModuleSpec


class Critic:
    """One or more Q heads on one encoder. Methods take the whole network's weights and state, and stored inputs.

    A central critic also gets the other agents' stored actions, at successors too. So it needs none of their networks.
    """

    def __init__(self, ops: Backend, module_spec: ModuleSpec, *, recurrent: bool, norm: BatchRenorm | None) -> None:
        self._ops, self._observations = ops, module_spec.observations
        self._more = more = module_spec.critic_inputs
        actions, model = module_spec.actions, module_spec.resolved_model
        hiddens, head_hiddens, activation = model.layers
        # With no core in between, the dense layers come after the action has joined the observation.
        model = model.model_copy(update={"use_lstm": True} if recurrent else {"fcnet_hiddens": []})
        self.encoder = Encoder(ops, module_spec, model, for_values=True)
        self._takes_action = isinstance(actions, BoxActions)
        inputs, outputs = (actions.feature_size, 1) if self._takes_action else (0, actions.dist_size)
        inputs += sum(more.action_widths) if more else 0
        widths = hiddens + head_hiddens if model.critic_hiddens is None else model.critic_hiddens
        activation = model.critic_activation or activation
        self._head = Head(self.encoder.output_size + inputs, widths, activation, outputs, 1.0, norm)
        self._names = [f"q{number}" for number in range(module_spec.heads.critics)]

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.encoder.init_weights(rng) | {name: self._head.init_weights(rng) for name in self._names}

    def initial_state(self) -> Tree:
        return self.encoder.core.initial_state() if self.encoder.core else {}

    def step(self, weights: Tree, inputs: Tree, state: Tree) -> Tree:
        """The critic's next recurrent state. Runners track it, so that a replayed sequence can start at any step."""
        if not self.encoder.core:
            return {}
        batch = tree.leaves(inputs)[0].shape[0]
        return self.encoder.step(weights.get("critic", {}), self._encode(inputs), state["critic"], batch)[1]

    def sequences(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Array:
        """The encoder's features and any other agents' actions, `[t, b, size]`, for inputs `[t, b, ...]`."""
        folded = fold_time(self._ops, self._encode(inputs))
        features = self.encoder.sequence(weights["critic"], folded, state["critic"], first)
        features = unfold_time(self._ops, features, first.shape[0])
        if self._more and self._more.action_widths:
            return self._ops.concat([features, self._more.others_actions(self._ops, inputs["obs"])])
        return features

    def burn_in(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        folded = fold_time(self._ops, self._encode(inputs))
        return state | {"critic": self.encoder.last_state(weights["critic"], folded, state["critic"], first)}

    def values(self, weights: Tree, features: Array, action: Array) -> list[Array]:
        """Each Q-function's value of a Box `action`, `[t, b]`, or of every Discrete one, `[t, b, actions]`."""
        ops, (steps, batch, _) = self._ops, features.shape
        x = fold_time(ops, ops.concat([features, action]) if self._takes_action else features)
        shape = (steps, batch) if self._takes_action else (steps, batch, -1)
        return [ops.reshape(self._head.forward(ops, weights["critic"][name], x), shape) for name in self._names]

    def _encode(self, inputs: Tree) -> Tree:
        more = {"critic": self._more.encode(self._ops, inputs["obs"])} if self._more else {}
        return inputs | {"obs": self._observations.encode(self._ops, inputs["obs"])} | more
