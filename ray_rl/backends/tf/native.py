"""A user's Keras layer as a tokenizer or a core."""

import inspect
from typing import Any

import keras
import numpy as np

from ray_rl.backends.base import Array, NativePart
from ray_rl.core import Tree
from ray_rl.core.errors import ConfigError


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
        self._buffers = {f"{i}.{weight.name}": weight for i, weight in enumerate(layer.non_trainable_variables)}

    def weights(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self._trained.items()}

    def buffers(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self._buffers.items()}

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        for name, variable in self._buffers.items():
            variable.assign(buffers[name])

    def __call__(self, weights: dict[str, Array], *args: Tree) -> Tree:
        for reset in ("reset_dropout_mask", "reset_recurrent_dropout_mask"):  # a cell keeps its last batch's masks
            getattr(self._layer, reset, lambda: None)()
        buffers = list(self._buffers.values())
        trained, frozen = [weights[name] for name in self._trained], [variable.value for variable in buffers]
        returned, updated = self._layer.stateless_call(trained, frozen, *args, **self._mode)
        if self._training:
            for variable, value in zip(buffers, updated, strict=True):
                variable.assign(value)
        return returned
