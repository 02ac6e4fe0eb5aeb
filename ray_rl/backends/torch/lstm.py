"""An LSTM over whole sequences, in as few kernels as it can be. It is for recording, which makes each one cheap."""

from typing import Any

import torch
from torch import Tensor

from ray_rl.core.tree import Tree

_aten = torch.ops.aten


def outputs(weights: Tree, x: Tensor, state: Tree, first: Tensor) -> Tensor:
    from_input = torch.addmm(weights["bias"], x.flatten(0, 1), weights["kernel"]).unflatten(0, first.shape)
    return _Sequence.apply(from_input, weights["recurrent"], state["h"], state["c"], (~first).float()[..., None])


class _Sequence(torch.autograd.Function):
    """Autograd would take twice the kernels. Here the loops keep only what depends on the neighbouring step."""

    @staticmethod
    def forward(ctx: Any, from_input: Tensor, recurrent: Tensor, h: Tensor, c: Tensor, going: Tensor) -> Tensor:
        """`going`, `[t, b, 1]`, is 0 at an episode's first step and 1 elsewhere."""
        gates, steps = from_input.clone(), len(going)
        write, keep, raw_candidate, read = gates.chunk(4, -1)
        h_in, candidate, squashed, hs = (h.new_empty(steps, *h.shape) for _ in range(4))
        cs = c.new_empty(steps + 1, *c.shape)
        cs[0] = c
        for t in range(steps):
            gates[t].addmm_(torch.mul(hs[t - 1] if t else h, going[t], out=h_in[t]), recurrent)
            torch.tanh(raw_candidate[t], out=candidate[t])
            gates[t].sigmoid_()
            torch.mul(keep[t].mul_(going[t]), cs[t], out=cs[t + 1]).addcmul_(write[t], candidate[t])
            torch.mul(read[t], torch.tanh(cs[t + 1], out=squashed[t]), out=hs[t])
        ctx.save_for_backward(gates, recurrent, going, h_in, candidate, squashed, cs)
        return hs

    @staticmethod
    def backward(ctx: Any, d_hs: Tensor) -> tuple[Tensor | None, ...]:
        gates, recurrent, going, h_in, candidate, squashed, cs = ctx.saved_tensors
        write, keep, _, read = gates.chunk(4, -1)
        # First the slope of c by each of three gates, and of h by the fourth. The loop scales them into gradients.
        d_gates = torch.empty_like(gates)
        by_gate = d_gates.unflatten(-1, (4, -1))
        _aten.sigmoid_backward(candidate, write, grad_input=by_gate[:, :, 0])
        _aten.sigmoid_backward(cs[:-1], keep, grad_input=by_gate[:, :, 1])
        _aten.tanh_backward(write, candidate, grad_input=by_gate[:, :, 2])
        _aten.sigmoid_backward(squashed, read, grad_input=by_gate[:, :, 3])
        h_by_c, back = _aten.tanh_backward(read, squashed), recurrent.T.contiguous()
        d_h, d_c = d_hs[-1], torch.zeros_like(cs[0])
        for t in reversed(range(len(gates))):
            d_c.addcmul_(d_h, h_by_c[t])
            by_gate[t, :, :3].mul_(d_c[:, None])
            by_gate[t, :, 3].mul_(d_h)
            d_c.mul_(keep[t])
            d_h = torch.addcmul(d_hs[t - 1], d_gates[t] @ back, going[t]) if t else d_gates[t] @ back * going[t]
        return d_gates, h_in.flatten(0, 1).T @ d_gates.flatten(0, 1), d_h, d_c, None
