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
        h, c = state
        h_in = h * now["carried"]
        c_in = c * now["carried"]
        i, f, g, o = tf.split(now["from_input"] + h_in @ recurrent, 4, -1)
        i = tf.sigmoid(i)
        f = tf.sigmoid(f)
        g = tf.tanh(g)
        o = tf.sigmoid(o)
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
                later_d_h, later_d_c = later
                now = tree.select(slopes, t)
                d_h = later_d_h + d_hs[t]
                d_c = later_d_c + d_h * now["h_by_c"]
                by_gate = [d_c * slope for slope in now["c_by_gates"]]
                by_gate.append(d_h * now["h_by_out_gate"])
                d_gates = tf.concat(by_gate, -1)
                earlier_d_h = d_gates @ back * carried[t]
                earlier_d_c = d_c * now["c_by_earlier_c"]
                return (earlier_d_h, earlier_d_c), d_gates

            times = tf.range(first.shape[0] - 1, -1, -1)
            (d_h, d_c), last_first = ops.scan(backward, (tf.zeros_like(h), tf.zeros_like(c)), times)
            d_gates = last_first[::-1]
            d_recurrent = tf.matmul(_rows(h_ins), _rows(d_gates), transpose_a=True)
            return d_gates, d_recurrent, d_h, d_c

        return hs, gradient

    from_input = tf.reshape(ops.dense(_rows(x), weights["kernel"], weights["bias"]), (*first.shape, -1))
    return sequence(from_input, weights["recurrent"], state["h"], state["c"])


def _rows(steps: Array) -> Array:
    return tf.reshape(steps, (-1, steps.shape[-1]))
