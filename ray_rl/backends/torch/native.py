"""A user's `torch.nn.Module` as a tokenizer or a core."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ray_rl.backends.base import Array, NativePart, state_shapes
from ray_rl.core import Tree
from ray_rl.core.errors import ConfigError


class TorchPart(NativePart):
    def __init__(self, module: nn.Module, differentiable: bool, *example: Tree) -> None:
        # What the user has frozen or put in eval(), or what the module's own train() leaves there, stays there.
        held = {part for part in module.modules() if not part.training}
        for part in module.modules():
            if _is_frozen(part):
                held.update(part.modules())
        module.train()
        self._learning = [part for part in module.modules() if part.training and part not in held]
        self._dropouts = {part: part.dropout for part in module.modules() if isinstance(part, nn.RNNBase)}
        self.module = module
        self._differentiable = differentiable
        module.eval()
        with torch.no_grad():
            module(*example)  # lazy layers make their weights on the first call
        named = dict(module.named_parameters())
        trained = {name: value for name, value in named.items() if value.requires_grad}
        frozen = {name: value for name, value in named.items() if name not in trained}
        super().__init__(trained, frozen, dict(module.named_buffers()))

    def _run(self, weights: dict[str, Array], statistics: dict[str, Any], training: bool, *args: Tree) -> Tree:
        gradients = self._differentiable and torch.is_grad_enabled()
        for part in self._learning:
            part.training = training
        for rnn, dropout in self._dropouts.items():
            rnn.training = gradients  # cuDNN has a gradient only in training mode
            rnn.dropout = dropout if training and rnn in self._learning else 0.0
        with torch.set_grad_enabled(gradients):
            returned = torch.func.functional_call(self.module, weights | statistics, args)
        if training:  # a module may have replaced a buffer, rather than changed it
            self.statistics |= dict(self.module.named_buffers())
            self._buffers |= self.statistics
        return returned

    def _read(self, variable: Any) -> np.ndarray:
        return variable.numpy(force=True).copy()

    def _assign(self, variable: Any, value: Any) -> None:
        with torch.no_grad():
            variable.copy_(value if torch.is_tensor(value) else torch.tensor(value))

    def _copy(self, variable: Any) -> Any:
        return variable.detach().clone()


def _is_frozen(module: nn.Module) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}


class CellAdapter(nn.Module):
    """A torch cell, sequence module or user's module behind one signature: `(x, [states]) -> (y, [states])`."""

    def __init__(self, inner: Any, size: int) -> None:
        super().__init__()
        self.inner = inner
        state_count = 2 if isinstance(inner, nn.LSTM | nn.LSTMCell) else 1
        self.shapes: list[tuple[int, ...]]
        if isinstance(inner, nn.RNNBase):
            if inner.bidirectional:
                raise ConfigError("model.core cannot be bidirectional: an agent does not see the future.", "model.core")
            widths = [inner.proj_size or inner.hidden_size, inner.hidden_size]
            self.shapes = [(inner.num_layers, width) for width in widths[:state_count]]
        elif isinstance(inner, nn.RNNCellBase):
            self.shapes = state_shapes([inner.hidden_size] * state_count)
        else:
            self.shapes = state_shapes(getattr(inner, "state_size", size))

    def forward(self, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        if isinstance(self.inner, nn.RNNBase):
            time = int(self.inner.batch_first)
            layers_first = [state.transpose(0, 1).contiguous() for state in states]
            y, state = self.inner(x.unsqueeze(time), _unlisted(layers_first))
            return y.squeeze(time), [value.transpose(0, 1) for value in _listed(state)]
        returned = self.inner(x, _unlisted(states))
        if isinstance(self.inner, nn.RNNCellBase) or torch.is_tensor(returned):
            after = _listed(returned)
            return after[0], after
        return returned[0], _listed(returned[1])


def _unlisted(states: list[Array]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _listed(state: Any) -> list[Array]:
    return [state] if torch.is_tensor(state) else list(state)
