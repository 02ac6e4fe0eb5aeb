"""The parts that an algorithm can have beside its actor and critics. A stored policy acts without them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.config.model import ModelSettings
from ray_rl.core import Tree
from ray_rl.modules.layers.stacks import Head
from ray_rl.modules.layers.tokenizers import DefaultTokenizer
from ray_rl.modules.spaces.observations import Observations


@dataclass(frozen=True, kw_only=True)
class Part:
    """Weights that an algorithm trains together, with an optimiser and a gradient clip of their own."""

    lr: str | None = "lr"
    """The setting that is its learning rate. If that setting is left out, `lr` is. With None, the part is frozen."""

    target: bool = False
    """Whether it has a target network, which follows it as `Algorithm.target_update` says."""


@dataclass(frozen=True)
class ObservationNetwork(Part):
    """A network from one observation to `outputs` numbers, such as a value function. It has no memory.

    Images go through convolutions first, and any observation space works.
    """

    outputs: int
    _: KW_ONLY
    hiddens: Sequence[int] = (256, 256)
    activation: str = "relu"


@dataclass(frozen=True)
class DenseNetwork(Part):
    """Dense layers from `inputs` numbers to `outputs` numbers, which the loss applies to any array."""

    inputs: int
    outputs: int
    _: KW_ONLY
    hiddens: Sequence[int] = (256, 256)
    activation: str = "relu"


@dataclass(frozen=True)
class Variables(Part):
    """Plain arrays by name, such as a temperature, with these starting values."""

    initial: Mapping[str, np.ndarray]


class DenseLayers:
    """A `DenseNetwork`, built."""

    def __init__(self, part: DenseNetwork) -> None:
        self._outputs = part.outputs
        self._head = Head(part.inputs, list(part.hiddens), part.activation, part.outputs, 1.0)

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return self._head.init_weights(rng)

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        """`[..., inputs]` to `[..., outputs]`."""
        rows = ops.reshape(x, (-1, x.shape[-1]))
        return ops.reshape(self._head.forward(ops, weights, rows), (*x.shape[:-1], self._outputs))


class ObservationLayers:
    """An `ObservationNetwork`, built."""

    def __init__(self, part: ObservationNetwork, observations: Observations) -> None:
        self._observations = observations
        no_dense_layers = ModelSettings(fcnet_hiddens=[], head_fcnet_hiddens=[], fcnet_activation="linear")
        self._tokenizer = DefaultTokenizer(observations, no_dense_layers)
        self._head = Head(self._tokenizer.output_size, list(part.hiddens), part.activation, part.outputs, 1.0)

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {"tokenizer": self._tokenizer.init_weights(rng), "head": self._head.init_weights(rng)}

    def forward(self, ops: Backend, weights: Tree, inputs: Tree) -> Array:
        """Stored inputs, `[n, ...]`, to `[n, outputs]`."""
        obs = self._observations.encode(ops, inputs["obs"])
        features = self._tokenizer.forward(ops, weights.get("tokenizer", {}), obs)
        return self._head.forward(ops, weights["head"], features)
