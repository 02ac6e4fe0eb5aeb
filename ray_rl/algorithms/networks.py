"""An algorithm's own parts, built, and their use outside the loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.algorithms.parts import ACTOR, ColumnValue, Parts, StateValue
from ray_rl.backends import NUMPY, Array
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.weights import own_path
from ray_rl.modules.layers.stacks import Head, fold_time, unfold_time
from ray_rl.modules.network import Network
from ray_rl.modules.own_parts import DenseLayers, DenseNetwork, ObservationLayers, ObservationNetwork, Variables
from ray_rl.modules.parts.actor_critic import VALUE_FEATURES, ActorCritic


class ObservationSequences:
    """An `ObservationNetwork` behind the passes that the actor has. Methods take all the parts' weights."""

    def __init__(self, name: str, part: ObservationNetwork, network: Network) -> None:
        self._path = own_path(name)
        self._ops = network.ops
        self.layers = ObservationLayers(part, network.module_spec.observations)

    def sequences(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Array:
        outputs = self.layers.forward(self._ops, weights[self._path], fold_time(self._ops, inputs))
        return unfold_time(self._ops, outputs, first.shape[0])

    def burn_in(self, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        return state


class ColumnValueLayers:
    """A `ColumnValue`, built."""

    def __init__(self, name: str, network: Network) -> None:
        self._path = own_path(name)
        self._ops = network.ops
        self._layers: Head | ObservationLayers
        if network.critic:
            self.init_weights = network.critic.head_weights
            return
        if isinstance(network.module, ActorCritic):
            self._layers = network.module.shared_value_head()
        else:
            self._layers = ObservationLayers(ObservationNetwork(1, hiddens=(64, 64)), network.module_spec.observations)
        self.init_weights = self._layers.init_weights

    def state_values(self, weights: Tree, inputs: Tree, outputs: Tree) -> Array:
        """Without critics: the values, `[t, b]`, given all the parts' weights, and the actor's inputs and outputs."""
        ops = self._ops
        x = outputs[VALUE_FEATURES] if isinstance(self._layers, Head) else inputs
        values = self._layers.forward(ops, weights[self._path], fold_time(ops, x))
        return ops.reshape(values, tuple(outputs["vf_preds"].shape))


class OwnParts:
    """Those beside the actor and the critics, each kind by name."""

    def __init__(self, parts: Parts, network: Network) -> None:
        self.of_observations: dict[str, ObservationSequences] = {}
        self.dense: dict[str, DenseLayers] = {}
        self.variables: dict[str, Variables] = {}
        self.column_values: dict[str, ColumnValueLayers] = {}
        self.state_values: dict[str, Head] = {}
        for name, part in parts.items():
            if isinstance(part, ObservationNetwork):
                self.of_observations[name] = ObservationSequences(name, part, network)
            elif isinstance(part, DenseNetwork):
                self.dense[name] = DenseLayers(part)
            elif isinstance(part, Variables):
                self.variables[name] = part
            elif isinstance(part, ColumnValue):
                self.column_values[name] = ColumnValueLayers(name, network)
            elif isinstance(part, StateValue) and network.critic:
                self.state_values[name] = network.critic.state_head

    def init_weights(self, seed: int) -> dict[str, np.ndarray]:
        """By path. Each part has a generator of its own, so that adding one changes no other's weights."""
        weights: Tree = {own_path(name): dict(part.initial) for name, part in self.variables.items()}
        of_observations = {name: network.layers for name, network in self.of_observations.items()}
        layers = self.dense | self.column_values | self.state_values | of_observations
        with NUMPY.threads(1):
            for name, network in layers.items():
                weights[own_path(name)] = network.init_weights(np.random.default_rng([seed, *name.encode()]))
        return {path: np.array(array, np.float32) for path, array in tree.flatten(weights).items()}


class Networks:
    """The argument of `annotate`: the parts with their current weights, for NumPy arrays."""

    def __init__(self, network: Network, own: OwnParts, weights: Tree, coefficients: Mapping[str, float]) -> None:
        self.coefficients = coefficients
        """The current value of each `Coefficient`, by name."""

        self._network = network
        self._own = own
        self._weights = weights

    def outputs(self, name: str, inputs: Tree) -> Tree:
        """A part's outputs, `[t, b, ...]`.

        The actor and an `ObservationNetwork` take `steps["inputs"]` or, with replay, `steps["next_inputs"]`. A
        `DenseNetwork` takes an array.
        """
        ops = self._network.ops
        if name in self._own.dense:
            x = ops.asarray(np.asarray(inputs, np.float32))
            return ops.to_numpy(self._own.dense[name].forward(ops, self._weights[own_path(name)], x))
        runnable: dict[str, Network | ObservationSequences] = dict(self._own.of_observations)
        if not self._network.recurrent:
            runnable[ACTOR] = self._network
        if name not in runnable:
            raise ConfigError(
                f"annotate cannot run {name!r}, but only networks of the algorithm's own and an actor with no memory. "
                f"Here those are {[*runnable, *self._own.dense]}. The loss can run the others.",
                "algorithm",
            )
        first = np.zeros(tree.leaves(inputs)[0].shape[:2], bool)
        inputs, first = tree.apply(ops.asarray, (inputs, first))
        outputs = runnable[name].sequences(self._weights, inputs, self._network.initial_state, first)
        return tree.apply(ops.to_numpy, outputs)

    def variables(self, name: str) -> Mapping[str, Any]:
        """The arrays of a `Variables` part."""
        return tree.apply(self._network.ops.to_numpy, self._weights[own_path(name)])
