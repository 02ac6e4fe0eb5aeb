"""A user's Keras layer as a tokenizer or a core."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ray_rl.backends.base import Array, NativePart
from ray_rl.core import Tree
from ray_rl.core.errors import ConfigError


class KerasPart(NativePart):
    def __init__(self, layer: Any, *example: Tree) -> None:
        if keras.backend.backend() != "tensorflow":
            raise ConfigError(f"Keras is running on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
        layer(*example)  # a layer makes its weights on the first call
        self._layer = layer
        for inner in layer._flatten_layers():
            if not inner.trainable and "training" in inspect.signature(inner.call).parameters:
                inner.call = _never_training(inner.call)  # or the dropout in a frozen encoder would go on
        trained = _by_position(layer.trainable_variables)
        buffers = _by_position(layer.non_trainable_variables)
        super().__init__(trained, buffers, buffers)  # Keras does not tell frozen weights from statistics

    def _run(self, weights: dict[str, Array], statistics: dict[str, Any], training: bool, *args: Tree) -> Tree:
        for reset in ("reset_dropout_mask", "reset_recurrent_dropout_mask"):  # a cell keeps its last batch's masks
            if hasattr(self._layer, reset):
                getattr(self._layer, reset)()
        values = [(variable, weights[name]) for name, variable in self._trained.items()]
        values += [(variable, statistics.get(name, variable.value)) for name, variable in self._buffers.items()]
        with keras.StatelessScope(values) as scope:
            returned = self._layer(*args, training=training)  # Keras hands the mode down to the layers that take it
        if training:
            for variable in self._buffers.values():
                variable.assign(scope.get_current_value(variable))
        return returned

    def _read(self, variable: Any) -> np.ndarray:
        return np.array(variable.numpy())

    def _assign(self, variable: Any, value: Any) -> None:
        variable.assign(value)

    def _copy(self, variable: Any) -> Any:
        with tf.device(variable.value.device):
            return tf.Variable(variable.value, trainable=False)


def _by_position(variables: list[Any]) -> dict[str, Any]:
    """Keras numbers its layers across the whole process, so only a weight's position names it reliably."""
    return {f"{position}.{variable.name}": variable for position, variable in enumerate(variables)}


def _never_training(call: Callable[..., Tree]) -> Callable[..., Tree]:
    @wraps(call)
    def frozen(*args: Tree, **kwargs: Any) -> Tree:
        kwargs["training"] = False
        return call(*args, **kwargs)

    return frozen
