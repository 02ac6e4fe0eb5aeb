"""Several cores, one on top of another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree
from ray_rl.modules.cores.base import RecurrentCore


class Stack(RecurrentCore):
    """Each layer after the first adds its output to that of the one below."""

    def __init__(self, layers: Sequence[RecurrentCore]) -> None:
        super().__init__(layers[0].input_size, layers[-1].size)
        self._layers = {str(number): layer for number, layer in enumerate(layers)}

    @property
    def layers(self) -> list[RecurrentCore]:
        return list(self._layers.values())

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {name: layer.init_weights(rng) for name, layer in self._layers.items()}

    def state_specs(self) -> dict[str, Any]:
        return {name: layer.state_specs() for name, layer in self._layers.items()}

    def initial_state(self) -> Tree:
        return {name: layer.initial_state() for name, layer in self._layers.items()}

    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        after = {}
        for name, layer in self._layers.items():
            output, after[name] = layer.advance(ops, weights.get(name, {}), x, state[name])
            x = output if name == "0" else x + output
        return x, after

    def sequence(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        after = {}
        for name, layer in self._layers.items():
            output, after[name] = layer.unroll(ops, weights.get(name, {}), x, state[name], first)
            x = output if name == "0" else x + output
        return x, after
