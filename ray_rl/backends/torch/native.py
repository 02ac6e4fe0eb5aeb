"""A user's `torch.nn.Module` as a tokenizer or a core."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ray_rl.backends.base import Array, NativePart, state_shapes
from ray_rl.core import Tree
from ray_rl.core.errors import ConfigError


class TorchPart(NativePart):
    def __init__(self, module: nn.Module, training: bool, *example: Tree) -> None:
        with torch.no_grad():
            module.eval()(*example)  # lazy layers make their weights on the first call
        self.module = module.train(training)
        named = dict(module.named_parameters())
        self._trained = {name: value for name, value in named.items() if value.requires_grad}
        self._frozen = {name: value for name, value in named.items() if not value.requires_grad}

    def weights(self) -> dict[str, np.ndarray]:
        return _to_numpy(self._trained)

    def buffers(self) -> dict[str, np.ndarray]:
        return _to_numpy(self._buffers())

    def load_buffers(self, buffers: dict[str, np.ndarray]) -> None:
        with torch.no_grad():
            for name, tensor in self._buffers().items():
                tensor.copy_(torch.tensor(buffers[name]))

    def __call__(self, weights: dict[str, Array], *args: Tree) -> Tree:
        with torch.set_grad_enabled(self.module.training and torch.is_grad_enabled()):
            return torch.func.functional_call(self.module, weights, args)

    def _buffers(self) -> dict[str, Any]:
        return self._frozen | dict(self.module.named_buffers())


class CellAdapter(nn.Module):
    """A torch cell, sequence module or user's module behind one signature: `(x, [states]) -> (y, [states])`."""

    def __init__(self, inner: Any, size: int) -> None:
        super().__init__()
        self.inner = inner
        count = 2 if isinstance(inner, nn.LSTM | nn.LSTMCell) else 1
        self.shapes: list[tuple[int, ...]]
        if isinstance(inner, nn.RNNBase):
            if inner.bidirectional:
                raise ConfigError("model.core cannot be bidirectional: an agent does not see the future.", "model.core")
            widths = [inner.proj_size or inner.hidden_size, inner.hidden_size]
            self.shapes = [(inner.num_layers, width) for width in widths[:count]]
        elif isinstance(inner, nn.RNNCellBase):
            self.shapes = state_shapes([inner.hidden_size] * count)
        else:
            self.shapes = state_shapes(getattr(inner, "state_size", size))

    def forward(self, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        if isinstance(self.inner, nn.RNNBase):
            time = int(self.inner.batch_first)
            y, state = self.inner(x.unsqueeze(time), _unlisted([each.transpose(0, 1).contiguous() for each in states]))
            return y.squeeze(time), [value.transpose(0, 1) for value in _listed(state)]
        returned = self.inner(x, _unlisted(states))
        if isinstance(self.inner, nn.RNNCellBase) or torch.is_tensor(returned):
            return _listed(returned)[0], _listed(returned)
        return returned[0], _listed(returned[1])


def _unlisted(states: list[Array]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _listed(state: Any) -> list[Array]:
    return [state] if torch.is_tensor(state) else list(state)


def _to_numpy(tensors: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}
