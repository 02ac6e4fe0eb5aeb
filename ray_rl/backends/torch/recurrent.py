"""Fast LSTM and GRU passes over whole sequences, with resets at episode starts."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ray_rl.core import Tree

# cuDNN advises keeping the weights in one buffer of its own, but these are made afresh for each call.
warnings.filterwarnings("ignore", "RNN module weights are not part of", module=__name__)

_aten = torch.ops.aten
_SHUT = -1e4  # a gate's sigmoid is exactly 0 here, and so is its gradient
_SHUT_GATES = {"lstm": (_SHUT, _SHUT, 0.0, 0.0), "gru": (_SHUT, _SHUT, 0.0)}  # input and forget; reset and update


def fused_outputs(kind: str, weights: Tree, x: Tensor, state: Tree, first: Tensor) -> Tensor:
    """A whole LSTM or GRU sequence, `[T, B, in]` to `[T, B, size]`, resets included, in one call to torch's kernel.

    The kernel knows nothing of resets. The usual answer, cutting at each one and padding, adds a column for every
    episode. Here a reset becomes one extra *step* instead, whose input shuts every gate and so leaves the state at
    exactly zero. The sequence grows by the most resets in any one column, usually a step or two.
    """
    steps, lanes, _ = x.shape
    size = weights["recurrent"].shape[0]
    state = {name: torch.where(first[0, :, None], 0.0, value)[None] for name, value in state.items()}

    # Two more input channels say "real step" (it carries the bias) and "reset step" (it shuts the gates).
    delay = first.cumsum(0) - first[0].long()
    length = steps + int(delay[-1].max())
    rows = torch.arange(steps * lanes, device=x.device) + delay.flatten() * lanes
    real = torch.cat([x.flatten(0, 1), x.new_tensor([1.0, 0.0]).expand(steps * lanes, 2)], 1)
    spread = real.new_zeros(length * lanes, real.shape[1])
    spread[:, -1] = 1.0
    spread = spread.index_copy_(0, rows, real).view(length, lanes, -1)

    shut = x.new_tensor(_SHUT_GATES[kind]).repeat_interleave(size)
    kernel = torch.cat([weights["kernel"], weights["bias"][None], shut[None]])
    matrices = [kernel.T.contiguous(), weights["recurrent"].T.contiguous()]
    zero = torch.zeros_like(shut)
    run: Callable[..., tuple[Tensor, ...]]
    if kind == "lstm":
        run = partial(torch.lstm, spread, (state["h"], state["c"]), [*matrices, zero, zero])
    else:
        recurrent_bias = torch.cat([zero[: 2 * size], weights["recurrent_bias"]])
        run = partial(torch.gru, spread, state["h"], [*matrices, zero, recurrent_bias])
    y, *_ = run(
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=False,
    )
    return y.flatten(0, 1).index_select(0, rows).view(steps, lanes, size)


def compilable_lstm(weights: Tree, x: Tensor, state: Tree, first: Tensor) -> Tensor:
    """An LSTM's outputs, `[T, B, size]`, from few kernels whose shapes are fixed, so that they can be compiled."""
    from_input = torch.addmm(weights["bias"], x.flatten(0, 1), weights["kernel"]).unflatten(0, first.shape)
    carried = (~first).float()[..., None]
    return _LSTMSequence.apply(from_input, weights["recurrent"], state["h"], state["c"], carried)


class _LSTMSequence(torch.autograd.Function):
    """An LSTM with an explicit gradient, in half of autograd's kernels. Only sequential work is in the loops."""

    @staticmethod
    def forward(ctx: Any, from_input: Tensor, recurrent: Tensor, h: Tensor, c: Tensor, carried: Tensor) -> Tensor:
        """`carried`, `[t, b, 1]`, is 0 at an episode's first step and 1 elsewhere."""
        gates = from_input.clone()
        steps = len(carried)
        in_gate, forget, raw_candidate, out_gate = gates.chunk(4, -1)
        h_in = h.new_empty(steps, *h.shape)
        candidate = h.new_empty(steps, *h.shape)
        tanh_c = h.new_empty(steps, *h.shape)
        hs = h.new_empty(steps, *h.shape)
        cs = c.new_empty(steps + 1, *c.shape)
        cs[0] = c
        for t in range(steps):
            earlier_h = hs[t - 1] if t else h
            torch.mul(earlier_h, carried[t], out=h_in[t])
            gates[t].addmm_(h_in[t], recurrent)
            torch.tanh(raw_candidate[t], out=candidate[t])
            gates[t].sigmoid_()
            forget[t].mul_(carried[t])
            torch.mul(forget[t], cs[t], out=cs[t + 1])
            cs[t + 1].addcmul_(in_gate[t], candidate[t])
            torch.tanh(cs[t + 1], out=tanh_c[t])
            torch.mul(out_gate[t], tanh_c[t], out=hs[t])
        ctx.save_for_backward(gates, recurrent, carried, h_in, candidate, tanh_c, cs)
        return hs

    @staticmethod
    def backward(ctx: Any, d_hs: Tensor) -> tuple[Tensor | None, ...]:
        gates, recurrent, carried, h_in, candidate, tanh_c, cs = ctx.saved_tensors
        in_gate, forget, _, out_gate = gates.chunk(4, -1)
        # Start with dc/dgate for three gates and dh/dgate for the output gate. The loop scales them into gradients.
        d_gates = torch.empty_like(gates)
        by_gate = d_gates.unflatten(-1, (4, -1))
        _aten.sigmoid_backward(candidate, in_gate, grad_input=by_gate[:, :, 0])
        _aten.sigmoid_backward(cs[:-1], forget, grad_input=by_gate[:, :, 1])
        _aten.tanh_backward(in_gate, candidate, grad_input=by_gate[:, :, 2])
        _aten.sigmoid_backward(tanh_c, out_gate, grad_input=by_gate[:, :, 3])
        dh_dc = _aten.tanh_backward(out_gate, tanh_c)
        back = recurrent.T.contiguous()
        d_h = d_hs[-1]
        d_c = torch.zeros_like(cs[0])
        for t in reversed(range(len(gates))):
            d_c.addcmul_(d_h, dh_dc[t])
            by_gate[t, :, :3].mul_(d_c[:, None])
            by_gate[t, :, 3].mul_(d_h)
            d_c.mul_(forget[t])
            d_h_in = d_gates[t] @ back
            d_h = torch.addcmul(d_hs[t - 1], d_h_in, carried[t]) if t else d_h_in * carried[t]
        d_recurrent = h_in.flatten(0, 1).T @ d_gates.flatten(0, 1)
        return d_gates, d_recurrent, d_h, d_c, None
