"""Array operations and gradients in torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ray_rl.backends import Array, Backend, NativePart
from ray_rl.backends.base import (
    Adam,
    Inference,
    PythonState,
    UpdateLoop,
    UpdateStep,
    same_padding,
    single_precision,
)
from ray_rl.backends.torch import compiler, native, recurrent, rllib
from ray_rl.backends.torch.inference import CompiledInference
from ray_rl.backends.torch.loop import CompiledLoop
from ray_rl.backends.torch.watched import WatchedLoop
from ray_rl.core import Tree, tree

_SHORT_ROW = 8
_MANY_ROWS = 512


def _tensors(x: Any, y: Any) -> tuple[Array, Array]:
    """Both operands as tensors. One of them may be a plain number."""
    if not torch.is_tensor(x):
        x = y.new_tensor(x)
    if not torch.is_tensor(y):
        y = x.new_tensor(y)
    return x, y


def _to_numpy(x: Array) -> np.ndarray:
    if compiler.is_compiling():
        raise compiler.NotCompilable("it turns an array into NumPy's")
    return x.numpy(force=True)


class Ops(Backend):
    name = "torch"

    abs = staticmethod(torch.abs)
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    sqrt = staticmethod(torch.sqrt)
    tanh = staticmethod(torch.tanh)
    sigmoid = staticmethod(torch.sigmoid)
    relu = staticmethod(torch.relu)
    softplus = staticmethod(functional.softplus)
    maximum = staticmethod(lambda x, y: torch.maximum(*_tensors(x, y)))
    minimum = staticmethod(lambda x, y: torch.minimum(*_tensors(x, y)))
    where = staticmethod(lambda condition, x, y: torch.where(condition, x, y))
    clip = staticmethod(torch.clamp)
    zeros_like = staticmethod(torch.zeros_like)
    stop_gradient = staticmethod(torch.detach)
    to_float = staticmethod(lambda x: x.float())
    reshape = staticmethod(torch.reshape)
    transpose = staticmethod(lambda x, axes: x.permute(axes))
    argmax = staticmethod(lambda x: x.contiguous().argmax(-1))  # ten times as fast as on a transpose
    to_numpy = staticmethod(_to_numpy)

    def __init__(self, *, training: bool = False, gpu: bool = False) -> None:
        super().__init__(training=training)
        self.device = torch.device("cuda" if gpu and self.has_gpu() else "cpu")
        if self.device.type == "cuda":  # with TF32, cuDNN would round its inputs to 10 bits
            torch.backends.cudnn.allow_tf32 = False

    def asarray(self, value: np.ndarray) -> Array:
        value = single_precision(value)
        if not value.flags.writeable:  # arrays that came through Ray are read-only, which a tensor cannot be
            value = np.array(value)
        return torch.from_numpy(value).to(self.device)

    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        return torch.cat(list(arrays), axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.stack(list(arrays), axis)

    def split(self, x: Array, sizes: Sequence[int], axis: int = -1) -> Sequence[Array]:
        return x.split_with_sizes(sizes, axis)

    def one_hot(self, indices: Array, size: int) -> Array:
        return (indices[..., None] == torch.arange(size, device=indices.device)).float()

    def take(self, x: Array, indices: Array) -> Array:
        return x.gather(-1, indices.unsqueeze(-1)).squeeze(-1)

    def log_softmax(self, x: Array) -> Array:
        """torch's kernel is vectorised along the last axis, so on many short rows their transpose is far faster."""
        if self.training and x.ndim > 1 and x.shape[-1] < _SHORT_ROW < x.shape[-2] and x[..., 0].numel() >= _MANY_ROWS:
            return torch.log_softmax(x.mT, -2).mT
        return torch.log_softmax(x, -1)

    def lerp(self, start: Array, end: Array, share: float) -> Array:
        return torch.lerp(start, end, share)

    def square_sum(self, vector: Array) -> Array:
        return torch.dot(vector, vector)

    def adam(
        self, weights: Array, gradient: Array, m: Array, v: Array, constants: Array, adam: Adam
    ) -> tuple[Array, Array, Array]:
        # A compiled step drops these copies, and works in place.
        weights = weights.clone()
        m = m.clone()
        v = v.clone()
        torch._fused_adam_(
            [weights],
            [gradient],
            exp_avgs=[m],
            exp_avg_sqs=[v],
            max_exp_avg_sqs=[],
            state_steps=[constants[1]],
            lr=constants[0],
            beta1=adam.beta1,
            beta2=adam.beta2,
            weight_decay=0.0,
            eps=adam.epsilon,
            amsgrad=False,
            maximize=False,
        )
        return weights, m, v

    def rows(self, x: Array, indices: Array) -> Array:
        return x.index_select(0, indices.flatten()).unflatten(0, indices.shape)

    def dense(self, x: Array, kernel: Array, bias: Array) -> Array:
        return torch.addmm(bias, x, kernel)

    def layer_norm(self, x: Array, scale: Array, shift: Array, epsilon: float) -> Array:
        return functional.layer_norm(x, scale.shape, scale, shift, epsilon)

    def conv2d(self, x: Array, kernel: Array, bias: Array, stride: tuple[int, int], same: bool = False) -> Array:
        if same:
            rows, columns = same_padding(x.shape[1:3], kernel.shape[:2], stride)
            x = functional.pad(x, (0, 0, *columns, *rows))
        # Permuting moves no data: torch sees a channels-last image, its fastest layout, and needs a kernel to match.
        kernel = kernel.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last)
        return torch.conv2d(x.permute(0, 3, 1, 2), kernel, bias, stride).permute(0, 2, 3, 1)

    def fused_core(self, kind: str, weights: Tree, x: Array, state: Tree, first: Array) -> Array | None:
        if not compiler.is_compiling():  # the fused kernel's length depends on the resets, so it cannot be compiled
            return recurrent.fused_outputs(kind, weights, x, state, first)
        return recurrent.compilable_lstm(weights, x, state, first) if kind == "lstm" else None

    def loop(
        self,
        step: UpdateStep,
        *,
        small: bool,
        compilable: bool,
        reads: PythonState | None = None,
        one_thread: bool = False,
    ) -> UpdateLoop:
        if not compilable:
            return UpdateLoop(self, step)
        if reads:
            return WatchedLoop(self, step, reads, one_thread=one_thread)
        return CompiledLoop(self, step, one_thread=one_thread)

    def inference(self, fn: Callable[..., Tree], *, compilable: bool) -> Inference:
        return CompiledInference(self, fn, self.device) if compilable else Inference(self, fn)

    @contextmanager
    def threads(self, count: int | None) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(min(count or before, before))
        try:
            yield
        finally:
            torch.set_num_threads(before)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        gpus = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed takes far longer, to reach unused devices
            if gpus:
                torch.cuda.manual_seed(seed)
            yield

    def has_gpu(self) -> bool:
        return torch.cuda.is_available()

    def gradient(self, fn: Callable[[Tree], tuple[Array, Tree]], x: Tree) -> tuple[Tree, Tree]:
        x = tree.apply(lambda leaf: leaf.detach().requires_grad_(), x)
        with torch.enable_grad():
            loss, extras = fn(x)
        gradients = torch.autograd.grad(loss, tree.leaves(x), materialize_grads=True)
        return tree.from_leaves(x, gradients), tree.apply(torch.detach, extras)

    def native_tokenizer(self, part: Any, example: Tree) -> NativePart:
        return native.TorchPart(part.to(self.device), self.training, example)

    def native_core(self, part: Any, input_size: int, size: int) -> tuple[NativePart, list[tuple[int, ...]]]:
        cell = native.CellAdapter(part(input_size, size) if isinstance(part, type) else part, size).to(self.device)
        states = [torch.zeros(1, *shape, device=self.device) for shape in cell.shapes]
        x = torch.zeros(1, input_size, device=self.device)
        return native.TorchPart(cell, self.training, x, states), cell.shapes

    def rllib_module(self, module: Any, example: Tree) -> tuple[NativePart, Tree]:
        kind = rllib.ModuleAdapter if hasattr(module, "forward_train") else rllib.ModelV2Adapter
        adapter = kind(module, example).to(self.device)
        batch = len(tree.leaves(example)[0])
        state = tree.apply(lambda x: self.asarray(np.stack([x] * batch)), adapter.initial_state)
        return native.TorchPart(adapter, self.training, "exploration", example, state), adapter.initial_state
