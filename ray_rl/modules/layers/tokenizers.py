"""Tokenizers: the encoders that turn one observation into one vector."""

from abc import ABC, abstractmethod
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.config.model import ModelSettings
from ray_rl.config.model_defaults import CONV_ACTIVATION, conv_filters
from ray_rl.core import Tree, tree
from ray_rl.modules.layers.stacks import CNN, MLP
from ray_rl.modules.spaces.critic_inputs import CriticInputs
from ray_rl.modules.spaces.observations import Observations, encode_leaf
from ray_rl.modules.spaces.segments import joined


class Tokenizer(ABC):
    """An encoder written once for every framework. Set `output_size`, make the weights and write `forward`.

    Give the class as `model.tokenizer`. The constructor gets `model.tokenizer_config` as keywords, after the space.
    Images arrive at their full size, in the env's order of channels.
    """

    output_size: int
    """The width of what `forward` returns."""

    def __init__(self, observation_space: spaces.Space[Any]) -> None:
        self.observation_space = observation_space

    def init_weights(self, rng: np.random.Generator) -> Tree:
        """The initial weights: a dict, nested or not, of NumPy arrays."""
        return {}

    @abstractmethod
    def forward(self, ops: Backend, weights: Tree, obs: Tree) -> Array:
        """Map `obs`, float32 `[n, ...]` nested like the space, to `[n, output_size]`. Time is folded into `n`."""


class DefaultTokenizer(Tokenizer):
    """The built-in tokenizer: a CNN on each image, concatenated with the other inputs flattened, then an MLP.

    With `sparse`, it takes observations that were encoded so.
    """

    def __init__(
        self, observations: Observations, model: ModelSettings, *, layer_norm: bool = False, sparse: bool = False
    ) -> None:
        super().__init__(observations.space)
        self._leaves = list(observations.leaves.values())
        self._shapes = {i: leaf.image.channels_last_shape for i, leaf in enumerate(self._leaves) if leaf.image}
        if model.conv_filters and not self._shapes:  # a grid of codes has a channel for each choice
            for i, leaf in enumerate(self._leaves):
                if leaf.choices and len(leaf.shape) == 3 and len(leaf.cell_choices) == leaf.shape[2]:
                    self._shapes[i] = leaf.shape[0], leaf.shape[1], sum(leaf.cell_choices)
        conv_activation = model.conv_activation or CONV_ACTIVATION
        self._cnns = {
            f"cnn{i}": CNN(shape, conv_filters(model, shape[:2]), conv_activation, layer_norm=layer_norm)
            for i, shape in self._shapes.items()
        }
        self._widths = [leaf.width for leaf in self._leaves]
        for i in self._shapes:
            self._widths[i] = self._cnns[f"cnn{i}"].output_size
        self._sparse = [sparse and leaf.is_sparse for leaf in self._leaves]
        hiddens, _, activation = model.layers
        self._looks_up = any(self._sparse) and bool(hiddens)
        self._mlp = MLP(sum(self._widths), hiddens, activation, model.fcnet_kernel_initializer, layer_norm=layer_norm)
        self.output_size = self._mlp.output_size

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {name: cnn.init_weights(rng) for name, cnn in self._cnns.items()} | self._mlp.init_weights(rng)

    def forward(self, ops: Backend, weights: Tree, obs: Tree) -> Array:
        features = []
        for i, (leaf, x) in enumerate(zip(self._leaves, tree.leaves(obs), strict=True)):
            if i in self._shapes:
                x = leaf.image.channels_last(ops, x) if leaf.image else ops.reshape(x, (x.shape[0], *self._shapes[i]))
                x = self._cnns[f"cnn{i}"].forward(ops, weights.get(f"cnn{i}"), x)
            elif self._sparse[i]:
                x = x if self._looks_up else encode_leaf(ops, leaf, x)
            elif len(x.shape) != 2:
                x = ops.reshape(x, (x.shape[0], leaf.width))
            features.append(x)
        if self._looks_up:
            return self._mlp.from_product(ops, weights, partial(self._product, ops, features))
        return self._mlp.forward(ops, weights, joined(ops, features))

    def _product(self, ops: Backend, features: list[Array], kernel: Array) -> Array:
        """Of all the features with the first layer's kernel. That of a one-hot is a row of the kernel."""
        kernels = ops.split(kernel, self._widths, 0) if len(features) > 1 else [kernel]
        products = []
        for leaf, is_sparse, x, own in zip(self._leaves, self._sparse, features, kernels, strict=True):
            if not is_sparse:
                products.append(ops.product(x, own))
            elif leaf.shape:
                starts = np.cumsum([0, *leaf.choices[:-1]], dtype=np.int64)
                products.append(ops.sum(ops.rows(own, x + ops.asarray(starts)), 1))
            else:
                products.append(ops.rows(own, x))
        return reduce(add, products)


class JointTokenizer:
    """For a value or a critic that sees more than the actor: an MLP over all of that and the actor's kind of tokens."""

    def __init__(self, tokens: int, inputs: CriticInputs, model: ModelSettings) -> None:
        bare = ModelSettings(fcnet_hiddens=[], head_fcnet_hiddens=[], fcnet_activation="linear")
        self._parts = {f"part{number}": DefaultTokenizer(part, bare) for number, part in enumerate(inputs.parts)}
        width = tokens + sum(part.output_size for part in self._parts.values()) + inputs.flags_width
        hiddens, _, activation = model.layers
        self._mlp = MLP(width, hiddens, activation, model.fcnet_kernel_initializer, layer_norm=bool(model.layer_norm))
        self.output_size = self._mlp.output_size

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {name: part.init_weights(rng) for name, part in self._parts.items()} | self._mlp.init_weights(rng)

    def forward(self, ops: Backend, weights: Tree, tokens: Array, encoded: Tree) -> Array:
        """`encoded` is from `CriticInputs.encode`."""
        parts = zip(self._parts.items(), encoded["parts"], strict=False)  # the last may be packed among the flat
        features = [part.forward(ops, weights.get(name, {}), obs) for (name, part), obs in parts]
        return self._mlp.forward(ops, weights, ops.concat([tokens, *features, *encoded["flat"]]))
