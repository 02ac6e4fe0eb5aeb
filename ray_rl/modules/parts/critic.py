"""The Q-functions of SAC, CrossQ, DDPG and TD3, which are separate from the policy's module."""

import math
from functools import partial

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.config.model import ModelSettings
from ray_rl.core import Tree, tree
from ray_rl.modules.layers.batch_norm import BatchRenorm
from ray_rl.modules.layers.stacks import MLP, Head, fold_time, unfold_time
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts.encoder import Encoder
from ray_rl.modules.spaces.branches import Branches

_LARGEST_ACTION_GAIN = 4.0
_NORMALISED_OUTPUT_GAIN = 0.1  # at 1, a new critic's noise would be as large as the scaled returns


class TwoStreamQ:
    """A Q-function in which the observation's features and the action each go through dense layers of their own.

    Every fusion layer after the first gets both streams' outputs again, beside its predecessor's. Discrete actions are
    no input, so with them there is one stream and no fusion.
    """

    def __init__(
        self, feature_size: int, action_size: int, outputs: int, model: ModelSettings, norm: BatchRenorm | None
    ) -> None:
        widths, stream_activation = model.critic_layers
        layer_norm = bool(model.layer_norm)
        dense = partial(MLP, norm=norm, layer_norm=layer_norm)
        self._sizes = [feature_size, action_size]
        self._streams = {"observation": dense(feature_size, widths, stream_activation)}
        self._fusion: dict[str, MLP] = {}
        width = self._streams["observation"].output_size
        if action_size:
            self._streams["action"] = dense(action_size, widths, stream_activation)
            joined = width + self._streams["action"].output_size
            fusion_widths, fusion_activation = model.fusion_layers
            width = 0
            for number, size in enumerate([*fusion_widths, *widths[-1:]]):
                self._fusion[f"fusion{number}"] = dense(width + joined, [size], fusion_activation)
                width = size
            width = width or joined
        head_widths, head_activation = model.head_layers
        self._head = Head(width, head_widths, head_activation, outputs, 1.0, norm, layer_norm=layer_norm)

    def init_weights(self, rng: np.random.Generator) -> Tree:
        layers = {name: part.init_weights(rng) for name, part in (self._streams | self._fusion).items()}
        return layers | {"head": self._head.init_weights(rng)}

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        """`x` has the features and then any action, as a `Head` would get them."""
        inputs = ops.split(x, self._sizes, 1) if "action" in self._streams else [x]
        streams = [
            stream.forward(ops, weights.get(name, {}), part)
            for (name, stream), part in zip(self._streams.items(), inputs, strict=True)
        ]
        x = ops.concat(streams)
        for number, (name, layer) in enumerate(self._fusion.items()):
            x = layer.forward(ops, weights[name], ops.concat([x, *streams]) if number else x)
        return self._head.forward(ops, weights["head"], x)


class Critic:
    """One or more Q heads on one encoder. Methods take the whole network's weights and state, and stored inputs.

    A central critic also gets the other agents' stored actions, at successors too. So it needs none of their networks.
    """

    def __init__(
        self, ops: Backend, module_spec: ModuleSpec, branches: Branches, *, recurrent: bool, norm: BatchRenorm | None
    ) -> None:
        self._ops = ops
        self._encode_obs = partial(module_spec.observations.encode, sparse=module_spec.built_in_tokenizer)
        self._more = module_spec.critic_inputs
        self._branches = branches
        model = module_spec.resolved_model
        # With no core in between, the dense layers come after the action has joined the observation.
        encoded = model.model_copy(update={"use_lstm": True} if recurrent else {"fcnet_hiddens": []})
        self.encoder = Encoder(ops, module_spec, encoded, for_values=True)
        action_size = branches.box_size
        outputs = sum(branches.sizes) or 1
        feature_size = self.encoder.output_size
        if self._more:
            feature_size += sum(self._more.action_widths)
        # In a normalised layer, many features would drown a few entries of an action, so those get as much variance.
        self._action_gain = 1.0
        if model.layer_norm and model.fusionnet_hiddens is None and 0 < action_size < feature_size:
            self._action_gain = min(math.sqrt(feature_size / action_size), _LARGEST_ACTION_GAIN)
        widths, activation = model.critic_layers
        gain = _NORMALISED_OUTPUT_GAIN if model.layer_norm else 1.0
        self.state_head = Head(feature_size, widths, activation, 1, gain, layer_norm=bool(model.layer_norm))  # for V(s)
        self._head: Head | TwoStreamQ
        if model.fusionnet_hiddens is None:
            inputs = feature_size + action_size
            self._head = Head(inputs, widths, activation, outputs, gain, norm, layer_norm=bool(model.layer_norm))
        else:
            self._head = TwoStreamQ(feature_size, action_size, outputs, model, norm)
        self._names = [f"q{number}" for number in range(module_spec.heads.critics)]

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self.encoder.init_weights(rng) | {name: self.head_weights(rng) for name in self._names}

    def head_weights(self, rng: np.random.Generator) -> Tree:
        """The initial weights of one Q-function."""
        return self._head.init_weights(rng)

    def initial_state(self) -> Tree:
        return self.encoder.core.initial_state() if self.encoder.core else {}

    def step(self, weights: Tree, inputs: Tree, state: Tree) -> Tree:
        """The critic's next recurrent state. Runners track it, so that a replayed sequence can start at any step."""
        if not self.encoder.core:
            return {}
        batch = tree.leaves(inputs)[0].shape[0]
        _, after = self.encoder.step(weights.get("critic", {}), self._encode(inputs), state["critic"], batch)
        return after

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

    def heads(self, weights: Tree) -> list[Tree]:
        """The weights of each of its own Q-functions."""
        return [weights["critic"][name] for name in self._names]

    def values(self, weights: Tree, features: Array, action: Array) -> list[Array]:
        """`values_of` its own Q-functions."""
        return self.values_of(self.heads(weights), features, action)

    def values_of(self, heads: list[Tree], features: Array, action: Array) -> list[Array]:
        """The outputs of the Q-functions with these weights, given an action's Box entries if it has any.

        They are `[t, b]`, or with discrete choices `[t, b, choices]`, of which `Branches.values` makes a table.
        """
        ops = self._ops
        steps, batch, _ = features.shape
        if self._action_gain != 1:
            action = self._action_gain * action
        x = fold_time(ops, ops.concat([features, action]) if self._branches.box_size else features)
        shape = (steps, batch, -1) if self._branches.sizes else (steps, batch)
        return [ops.reshape(self._head.forward(ops, head, x), shape) for head in heads]

    def _encode(self, inputs: Tree) -> Tree:
        encoded = dict(inputs)
        if self._more:
            encoded["critic"] = self._more.encode(self._ops, inputs["obs"])
        encoded["obs"] = self._encode_obs(self._ops, inputs["obs"])
        return encoded
