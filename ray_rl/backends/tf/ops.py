"""Array operations and gradients in TensorFlow."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ray_rl.backends.base import (
    Array,
    Backend,
    NativePart,
    PythonState,
    UpdateLoop,
    UpdateStep,
    single_precision,
    state_shapes,
)
from ray_rl.backends.tf.loop import GraphLoop
from ray_rl.backends.tf.native import KerasPart
from ray_rl.backends.tf.recurrent import lstm_outputs
from ray_rl.core import Tree, tree
from ray_rl.core.machine import cpu_count


def _limit_threads() -> None:
    """Keep TensorFlow within the cores that this process may use, unless the user has chosen a count."""
    threading = tf.config.threading
    chosen = "TF_NUM_INTRAOP_THREADS" in os.environ or threading.get_intra_op_parallelism_threads()
    if not chosen and cpu_count() < (os.cpu_count() or 1):
        with suppress(RuntimeError):  # it is fixed once TensorFlow has computed anything
            threading.set_intra_op_parallelism_threads(cpu_count())


class Ops(Backend):
    name = "tf"

    abs = staticmethod(tf.abs)
    exp = staticmethod(tf.exp)
    log = staticmethod(tf.math.log)
    sqrt = staticmethod(tf.sqrt)
    tanh = staticmethod(tf.tanh)
    sigmoid = staticmethod(tf.sigmoid)
    relu = staticmethod(tf.nn.relu)
    softplus = staticmethod(tf.nn.softplus)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    where = staticmethod(tf.where)
    clip = staticmethod(tf.clip_by_value)
    zeros_like = staticmethod(tf.zeros_like)
    stop_gradient = staticmethod(tf.stop_gradient)
    to_float = staticmethod(lambda x: tf.cast(x, tf.float32))
    reshape = staticmethod(tf.reshape)
    transpose = staticmethod(tf.transpose)
    argmax = staticmethod(lambda x: tf.argmax(x, -1))
    log_softmax = staticmethod(tf.nn.log_softmax)
    to_numpy = staticmethod(lambda x: np.asarray(x.numpy()))

    def __init__(self, *, training: bool = False, gpu: bool = False) -> None:
        super().__init__(training=training)
        if not tf.executing_eagerly():  # importing RLlib switches TensorFlow to its version 1 behaviour
            tf.compat.v1.enable_v2_behavior()
        _limit_threads()
        self.device = "/GPU:0" if gpu and self.has_gpu() else "/CPU:0"
        if "GPU" in self.device:  # TF32 would round the inputs of matrix products to 10 bits
            tf.config.experimental.enable_tensor_float_32_execution(False)
            for device in tf.config.list_physical_devices("GPU"):  # left alone, it takes all of a shared GPU's memory
                with suppress(RuntimeError, ValueError):  # it has started, or the user has divided the GPU up
                    tf.config.experimental.set_memory_growth(device, True)

    def asarray(self, value: np.ndarray) -> Array:
        return tf.constant(single_precision(value))

    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        return tf.concat(list(arrays), axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return tf.stack(list(arrays), axis)

    def split(self, x: Array, sizes: Sequence[int], axis: int = -1) -> Sequence[Array]:
        return tf.split(x, list(sizes), axis)

    def sum(self, x: Array, axis: int | None = None) -> Array:
        return tf.reduce_sum(x, axis)

    def rows(self, x: Array, indices: Array) -> Array:
        return tf.gather(x, indices)

    def one_hot(self, indices: Array, size: int) -> Array:
        return tf.one_hot(indices, size)

    def take(self, x: Array, indices: Array) -> Array:
        return tf.reduce_sum(x * tf.one_hot(indices, x.shape[-1]), -1)  # a gather's gradient is far slower

    def conv2d(self, x: Array, kernel: Array, bias: Array, stride: tuple[int, int], same: bool = False) -> Array:
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, list(stride), "SAME" if same else "VALID"), bias)

    def scan(self, step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, xs: Tree) -> tuple[Tree, Tree]:
        if tf.executing_eagerly():
            return super().scan(step, carry, xs)
        # A loop in the graph, so that compiling takes no longer for long sequences. The first step runs ahead of it,
        # to find the outputs' types.
        length = tree.leaves(xs)[0].shape[0]
        rows = tree.apply(lambda x: tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x), xs)
        carry, y = step(carry, tree.apply(lambda row: row.read(0), rows))
        ys = tree.apply(lambda y: tf.TensorArray(y.dtype, length, element_shape=y.shape).write(0, y), y)

        def body(t: Array, carry: Tree, ys: Tree) -> tuple[Array, Tree, Tree]:
            carry, y = step(carry, tree.apply(lambda row: row.read(t), rows))
            return t + 1, carry, tree.apply(lambda written, value: written.write(t, value), ys, y)

        if length > 1:
            _, carry, ys = tf.while_loop(lambda t, *_: t < length, body, (1, carry, ys), maximum_iterations=length - 1)
        return carry, tree.apply(lambda written: written.stack(), ys)

    def fused_core(self, kind: str, weights: Tree, x: Array, state: Tree, first: Array) -> Array | None:
        return lstm_outputs(self, weights, x, state, first) if kind == "lstm" else None

    def compile(self, fn: Callable[..., Tree], *, small: bool) -> Callable[..., Tree]:
        # XLA fuses many small operations well, but its CPU convolutions are slower than TensorFlow's own.
        # TensorFlow cannot bind the arguments of a partial that has keywords, so it is given a plain function.
        graph = tf.function(lambda *args: fn(*args), autograph=False, jit_compile=small)
        compiled: dict[tuple[Any, ...], Any] = {}  # by the arguments' shapes

        def call(*args: Tree) -> Tree:
            shapes = tuple(tuple(leaf.shape) for leaf in tree.leaves(args))
            with tf.device(self.device):
                if shapes not in compiled:
                    compiled[shapes] = graph.get_concrete_function(*args)
                return compiled[shapes](*args)

        return call

    def loop(
        self,
        step: UpdateStep,
        *,
        small: bool,
        compilable: bool,
        reads: PythonState | None = None,
        one_thread: bool = False,
    ) -> UpdateLoop:
        return GraphLoop(self, step, small=small)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        before = random.getstate()
        random.seed(seed)  # Keras draws its layers' seeds from Python's generator
        try:
            yield
        finally:
            random.setstate(before)

    def has_gpu(self) -> bool:
        return bool(tf.config.list_physical_devices("GPU"))

    def gradient(self, fn: Callable[[Tree], tuple[Array, Tree]], x: Tree) -> tuple[Tree, Tree]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            loss, extras = fn(x)
        return tape.gradient(loss, x, unconnected_gradients="zero"), extras

    def native_tokenizer(self, part: Any, example: Tree) -> NativePart:
        with tf.device(self.device):
            return KerasPart(part, example)

    def native_core(self, part: Any, input_size: int, size: int) -> tuple[NativePart, list[tuple[int, ...]]]:
        with tf.device(self.device):
            layer = part(size) if isinstance(part, type) else part
            cell = layer.cell if isinstance(layer, keras.layers.RNN) else layer
            shapes = state_shapes(getattr(cell, "state_size", size))
            states = [tf.zeros((1, *shape)) for shape in shapes]
            return KerasPart(cell, tf.zeros((1, input_size)), states), shapes
