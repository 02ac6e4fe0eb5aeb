"""torch's own recurrent kernels, made to reset at episode starts."""

import warnings

import torch

from ray_rl.core.tree import Tree

# cuDNN advises keeping the weights in one buffer of its own, but these are made afresh for each call.
warnings.filterwarnings("ignore", "RNN module weights are not part of", module=__name__)

_SHUT = -1e4  # a gate's sigmoid is exactly 0 here, and so is its gradient
_SHUT_GATES = {"lstm": (_SHUT, _SHUT, 0.0, 0.0), "gru": (_SHUT, _SHUT, 0.0)}  # input and forget; reset and update


def core_outputs(kind: str, weights: Tree, x: torch.Tensor, state: Tree, first: torch.Tensor) -> torch.Tensor:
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
    # Biases, layers, dropout, training, two-way, batch first.
    options = (True, 1, 0.0, torch.is_grad_enabled(), False, False)
    if kind == "lstm":
        y = torch.lstm(spread, (state["h"], state["c"]), [*matrices, zero, zero], *options)[0]
    else:
        recurrent_bias = torch.cat([zero[: 2 * size], weights["recurrent_bias"]])
        y = torch.gru(spread, state["h"], [*matrices, zero, recurrent_bias], *options)[0]
    return y.flatten(0, 1).index_select(0, rows).view(steps, lanes, size)
