"""Dense and convolutional stacks, and folding time into their batch. They hold sizes only: weights are passed in."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError, RayRLError
from ray_rl.modules.layers.batch_norm import BatchRenorm
from ray_rl.modules.layers.layer_norm import layer_norm, layer_norm_weights

HIDDEN_GAIN = math.sqrt(2)

ACTIVATIONS: dict[str, Callable[[Backend, Array], Array]] = {
    "tanh": lambda ops, x: ops.tanh(x),
    "relu": lambda ops, x: ops.relu(x),
    "silu": lambda ops, x: x * ops.sigmoid(x),
    "elu": lambda ops, x: ops.where(x > 0, x, ops.exp(ops.minimum(x, 0.0)) - 1.0),
    "linear": lambda ops, x: x,
}
ACTIVATIONS["swish"] = ACTIVATIONS["silu"]


class ShapesOnly(np.random.Generator):
    """A stand-in generator that gives the built-in layers' weights their shapes but no memory, up to a `limit`."""

    def __init__(self, limit: int, refusal: RayRLError) -> None:
        super().__init__(np.random.PCG64(0))
        self._left = limit
        self._refusal = refusal

    def zeros(self, shape: Sequence[int]) -> np.ndarray:
        self._left -= math.prod(shape)
        if self._left < 0:
            raise self._refusal
        return np.zeros(shape, np.float32)


def orthogonal(rng: np.random.Generator, shape: Sequence[int], gain: float = 1.0) -> np.ndarray:
    """Weights that are orthogonal when seen as a matrix whose columns are the last axis (Saxe et al. 2014)."""
    if isinstance(rng, ShapesOnly):
        return rng.zeros(shape)
    rows = math.prod(shape[:-1])
    columns = shape[-1]
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    if rows < columns:
        q = q.T
    return (gain * q).reshape(shape).astype(np.float32)


def by_fan(rng: np.random.Generator, shape: Sequence[int], initializer: str) -> np.ndarray:
    """Weights with the variance of Glorot and Bengio (2010), "xavier", or of He et al. (2015), "kaiming"."""
    fan = sum(shape) if initializer.startswith("xavier") else shape[0]
    variance = 2 / fan
    draws = rng.uniform(-(3**0.5), 3**0.5, shape) if initializer.endswith("uniform") else rng.standard_normal(shape)
    return (math.sqrt(variance) * draws).astype(np.float32)


def layer_weights(
    rng: np.random.Generator, shape: Sequence[int], gain: float, initializer: str = "orthogonal"
) -> dict[str, np.ndarray]:
    plain = initializer == "orthogonal" or isinstance(rng, ShapesOnly)
    kernel = orthogonal(rng, shape, gain) if plain else by_fan(rng, shape, initializer)
    return {"kernel": kernel, "bias": np.zeros(shape[-1], np.float32)}


class MLP:
    """With `norm`, each layer's input is normalised by the batch. With `layer_norm`, its output is, by itself."""

    def __init__(
        self,
        input_size: int,
        hiddens: Sequence[int],
        activation: str,
        initializer: str = "orthogonal",
        norm: BatchRenorm | None = None,
        *,
        layer_norm: bool = False,
    ) -> None:
        self._shapes = {str(i): shape for i, shape in enumerate(pairwise([input_size, *hiddens]))}
        self._activation = _Activation(activation, layer_norm)
        self._initializer = initializer
        self._norm = norm
        self.output_size = hiddens[-1] if hiddens else input_size

    def init_weights(self, rng: np.random.Generator) -> Tree:
        weights = {}
        for name, (inputs, outputs) in self._shapes.items():
            layer = layer_weights(rng, (inputs, outputs), HIDDEN_GAIN, self._initializer)
            weights[name] = layer | _norm_weights(self._norm, inputs) | self._activation.init_weights(outputs)
        return weights

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        for name in self._shapes:
            x = self._activation(ops, weights[name], _dense(ops, weights[name], x, self._norm))
        return x

    def from_product(self, ops: Backend, weights: Tree, product: Callable[[Array], Array]) -> Array:
        """As `forward`, for inputs that are known only by their `product` with a kernel. It has no `norm`."""
        first, *others = (weights[name] for name in self._shapes)
        x = self._activation(ops, first, product(first["kernel"]) + first["bias"])
        for layer in others:
            x = self._activation(ops, layer, _dense(ops, layer, x, None))
        return x


class Head:
    """An MLP, possibly empty, and then a linear layer whose initial weights are scaled by `gain`."""

    def __init__(
        self,
        input_size: int,
        hiddens: list[int],
        activation: str,
        output_size: int,
        gain: float,
        norm: BatchRenorm | None = None,
        *,
        layer_norm: bool = False,
    ) -> None:
        self._mlp = MLP(input_size, hiddens, activation, norm=norm, layer_norm=layer_norm)
        self._output_size = output_size
        self._gain = gain
        self._norm = norm

    def init_weights(self, rng: np.random.Generator) -> Tree:
        shape = self._mlp.output_size, self._output_size
        return self._mlp.init_weights(rng) | layer_weights(rng, shape, self._gain) | _norm_weights(self._norm, shape[0])

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        return _dense(ops, weights, self._mlp.forward(ops, weights, x), self._norm)


class _Activation:
    """What follows a hidden layer: any layer normalisation, and then the named function."""

    def __init__(self, name: str, normalises: bool) -> None:
        self._function = ACTIVATIONS[name]
        self._normalises = normalises

    def init_weights(self, size: int) -> Tree:
        return {"layer_norm": layer_norm_weights(size)} if self._normalises else {}

    def __call__(self, ops: Backend, weights: Tree, x: Array) -> Array:
        if self._normalises:
            x = layer_norm(ops, weights["layer_norm"], x)
        return self._function(ops, x)


def _norm_weights(norm: BatchRenorm | None, size: int) -> Tree:
    return {"norm": norm.init_weights(size)} if norm else {}


def _dense(ops: Backend, weights: Tree, x: Array, norm: BatchRenorm | None) -> Array:
    if norm:
        x = norm.forward(ops, weights["norm"], x)
    return ops.dense(x, weights["kernel"], weights["bias"])


class CNN:
    """Convolutions on `[n, height, width, channels]`, flattened in that order."""

    def __init__(
        self,
        shape: Sequence[int],
        filters: Sequence[Sequence[Any]],
        activation: str,
        *,
        layer_norm: bool = False,
    ) -> None:
        *size, channels = shape
        self._layers = {}
        self._activation = _Activation(activation, layer_norm)
        for i, (out, kernel, stride, padding) in enumerate(filters):
            same = padding == "same"
            if not same and (kernel[0] > size[0] or kernel[1] > size[1]):
                raise ConfigError(
                    f"model.conv_filters: layer {i + 1} has a {kernel[0]}x{kernel[1]} kernel, but only "
                    f"{size[0]}x{size[1]} of the {shape[0]}x{shape[1]} image is left by then.",
                    "model.conv_filters",
                )
            self._layers[str(i)] = ((*kernel, channels, out), tuple(stride), same)
            if not same:
                size = [side - window + 1 for side, window in zip(size, kernel, strict=True)]
            size = [math.ceil(side / step) for side, step in zip(size, stride, strict=True)]
            channels = out
        self.output_size = math.prod(size) * channels

    def init_weights(self, rng: np.random.Generator) -> Tree:
        return {
            name: layer_weights(rng, shape, HIDDEN_GAIN) | self._activation.init_weights(shape[-1])
            for name, (shape, _, _) in self._layers.items()
        }

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        for name, (_, stride, same) in self._layers.items():
            layer = weights[name]
            x = self._activation(ops, layer, ops.conv2d(x, layer["kernel"], layer["bias"], stride, same))
        return ops.reshape(x, (x.shape[0], self.output_size))


def fold_time(ops: Backend, arrays: Tree) -> Tree:
    """`[T, B, ...]` to `[T * B, ...]`."""
    return tree.apply(lambda x: ops.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])), arrays)


def unfold_time(ops: Backend, arrays: Tree, steps: int) -> Tree:
    """`[T * B, ...]` to `[T, B, ...]`."""
    return tree.apply(lambda x: ops.reshape(x, (steps, x.shape[0] // steps, *x.shape[1:])), arrays)
