"""An LSTM over a whole sequence, with an explicit gradient.

TensorFlow's own gradient of the loop sums a gradient for the recurrent weights at every step. This one keeps only the
sequential work in its loops, and finds that gradient afterwards in one product.
"""

from collections.abc import Callable

import tensorflow as tf

from ray_rl.backends.base import Array, Backend
from ray_rl.core import Tree, tree


def lstm_outputs(ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> Array:
    """`[T, B, in]` to `[T, B, size]`."""
    carried = 1.0 - ops.to_float(first)[..., None]  # 0 at an episode's first step

    def forward(state: Tree, now: Tree, recurrent: Array) -> tuple[Tree, Tree]:
        h_in, c_in = (each * now["carried"] for each in state)
        i, f, g, o = tf.split(now["from_input"] + h_in @ recurrent, 4, -1)
        i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
        c = f * c_in + i * g
        tanh_c = tf.tanh(c)
        slopes = {
            "c_by_gates": (g * i * (1 - i), c_in * f * (1 - f), i * (1 - g * g)),
            "h_by_out_gate": tanh_c * o * (1 - o),
            "h_by_c": o * (1 - tanh_c * tanh_c),
            "c_by_earlier_c": f * now["carried"],
        }
        return (o * tanh_c, c), (o * tanh_c, h_in, slopes)

    @tf.custom_gradient
    def sequence(from_input: Array, recurrent: Array, h: Array, c: Array) -> tuple[Array, Callable[..., Tree]]:
        steps = {"from_input": from_input, "carried": carried}
        _, (hs, h_ins, slopes) = ops.scan(lambda state, now: forward(state, now, recurrent), (h, c), steps)

        def gradient(d_hs: Array) -> Tree:
            back = tf.transpose(recurrent)

            def backward(later: Tree, t: Array) -> tuple[Tree, Array]:
                now, d_h = tree.select(slopes, t), later[0] + d_hs[t]
                d_c = later[1] + d_h * now["h_by_c"]
                d_gates = tf.concat([*(d_c * each for each in now["c_by_gates"]), d_h * now["h_by_out_gate"]], -1)
                return (d_gates @ back * carried[t], d_c * now["c_by_earlier_c"]), d_gates

            times = tf.range(first.shape[0] - 1, -1, -1)
            d_state, d_gates = ops.scan(backward, (tf.zeros_like(h), tf.zeros_like(c)), times)
            return d_gates[::-1], tf.matmul(_rows(h_ins), _rows(d_gates[::-1]), transpose_a=True), *d_state

        return hs, gradient

    from_input = tf.reshape(ops.dense(_rows(x), weights["kernel"], weights["bias"]), (*first.shape, -1))
    return sequence(from_input, weights["recurrent"], state["h"], state["c"])


def _rows(steps: Array) -> Array:
    return tf.reshape(steps, (-1, steps.shape[-1]))
