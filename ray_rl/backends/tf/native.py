"""A user's Keras layer as a tokenizer or a core."""

import inspect
from typing import Any

import keras
import numpy as np

from ray_rl.backends.base import Array, NativePart, state_shapes
from ray_rl.core.errors import ConfigError
from ray_rl.core.tree import Tree


class KerasPart(NativePart):
    def __init__(self, layer: Any, training: bool, *example: Tree) -> None:
        if keras.backend.backend() != "tensorflow":
            raise ConfigError(f"Keras is running on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
        layer(*example)  # a layer makes its weights on the first call
        self._layer = layer
        self._training = training
        self._mode = {"training": training} if "training" in inspect.signature(layer.call).parameters else {}
        # Keras numbers its layers across the whole process, so only a weight's position names it reliably.
        self._trained = {f"{i}.{weight.name}": weight for i, weight in enumerate(layer.trainable_variables)}
        self._others = {f"{i}.{weight.name}": weight for i, weight in enumerate(layer.non_trainable_variables)}

    def weights(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self._trained.items()}

    def buffers(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self._others.items()}

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        for name, variable in self._others.items():
            variable.assign(buffers[name])

    def __call__(self, weights: dict[str, Array], *args: Tree) -> Tree:
        for forget in ("reset_dropout_mask", "reset_recurrent_dropout_mask"):  # a cell keeps its last batch's masks
            getattr(self._layer, forget, lambda: None)()
        others = list(self._others.values())
        returned, updated = self._layer.stateless_call(
            [weights[name] for name in self._trained], [variable.value for variable in others], *args, **self._mode
        )
        if self._training:
            for variable, value in zip(others, updated, strict=True):
                variable.assign(value)
        return returned


def cell_of(layer: Any, size: int) -> tuple[Any, list[tuple[int, ...]]]:
    """The one-step cell of a recurrent layer (or the layer, if it is a cell), and the shapes of its states."""
    cell = layer.cell if isinstance(layer, keras.layers.RNN) else layer
    return cell, state_shapes(getattr(cell, "state_size", size))
