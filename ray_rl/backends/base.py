"""The interface that every model and loss is written against."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from ray_rl.core import Tree, tree

Array = Any  # the backend's own array type; all of them have `.shape`, slicing, arithmetic and `@`
Unary = Callable[[Array], Array]
Binary = Callable[[Array, Array], Array]

UpdateStep = Callable[[Tree, Tree, Any], tuple[Tree, Tree]]  # (carry, arrays, options) -> (same-shaped carry, outputs)
Calls = Iterable[tuple[Tree, Hashable]]  # the arrays, in NumPy, and the options of each step
PythonState = Callable[[], dict[str, Hashable]]  # by a place, a space and a name


class Adam(NamedTuple):
    """The hyperparameters of Kingma and Ba 2015, apart from the learning rate."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-5

    def constants(self, lr: float, step: int) -> list[float]:
        """`lr` and `step` (from 1), then the learning rate and epsilon with that step's bias corrections folded in."""
        root = math.sqrt(1 - self.beta2**step)
        return [lr, step, lr * root / (1 - self.beta1**step), self.epsilon * root]


class NativePart(ABC):
    """A torch module or Keras layer, run with weights that are passed in like any other part's.

    Its buffers (running statistics, frozen weights) stay inside it and are read and written as NumPy arrays. A call
    changes them only in the `mode` "train", which also runs dropout. In "target" it reads the target network's
    statistics, and otherwise it is the same as "eval".
    """

    mode = "eval"

    def __init__(self, trained: dict[str, Any], frozen: dict[str, Any], statistics: dict[str, Any]) -> None:
        """Each has the framework's own variables, by name."""
        self._trained = trained
        self._buffers = frozen | statistics
        self.statistics = statistics
        self._target: dict[str, Any] = {}

    def weights(self) -> dict[str, np.ndarray]:
        return {name: self._read(variable) for name, variable in self._trained.items()}

    def buffers(self, *, target: bool = False) -> dict[str, np.ndarray]:
        variables = self._target if target else self._buffers
        return {name: self._read(variable) for name, variable in variables.items()}

    def load_buffers(self, buffers: dict[str, np.ndarray], *, target: bool = False) -> None:
        variables = self._target if target else self._buffers
        for name, variable in variables.items():
            if name in buffers:
                self._assign(variable, buffers[name])

    def copy_to_target(self) -> None:
        """Give the target network statistics of its own, equal to these."""
        self._target = {name: self._copy(variable) for name, variable in self.statistics.items()}

    def update_target(self, tau: float) -> None:
        for name, target in self._target.items():
            own = self.statistics[name]
            if "float" in str(own.dtype):
                self._assign(target, target + tau * (own - target))
            else:
                self._assign(target, own)

    def __call__(self, weights: dict[str, Array], *args: Tree) -> Tree:
        """A tokenizer maps observations to features; a core maps `(x, [states])` to `(output, [states])`."""
        statistics = self._target if self.mode == "target" else {}
        training = self.mode == "train"
        return self._run(weights, statistics, training, *args)

    @abstractmethod
    def _run(self, weights: dict[str, Array], statistics: dict[str, Any], training: bool, *args: Tree) -> Tree:
        """`statistics` replace any of the part's own."""

    @abstractmethod
    def _read(self, variable: Any) -> np.ndarray: ...

    @abstractmethod
    def _assign(self, variable: Any, value: Any) -> None: ...

    @abstractmethod
    def _copy(self, variable: Any) -> Any: ...


class UpdateLoop:
    """A loop of gradient steps, which pass a *carry* (weights and optimiser state) from each to the next.

    Each framework has a faster subclass that computes the same numbers.
    """

    def __init__(self, ops: "Backend", step: UpdateStep) -> None:
        self._ops = ops
        self._step = step

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        """Returns the last carry and each call's outputs in NumPy. The carry passed in is not modified."""
        outputs = []
        for arrays, options in calls:
            carry, output = self._step(carry, tree.apply(self._ops.asarray, arrays), options)
            outputs.append(output)
        return carry, self._in_numpy(outputs)

    def _in_numpy(self, outputs: list[Tree]) -> list[Tree]:
        """Copying from a GPU waits for it, so this is done only after the last step."""
        return [tree.apply(self._ops.to_numpy, output) for output in outputs]


class Inference:
    """A function of weights and a batch, `fn(weights, *arrays)`, that is called with NumPy arrays and returns them.

    The weights stay on the backend's device between calls. Every other array is `[batch, ...]`.
    """

    def __init__(self, ops: "Backend", fn: Callable[..., Tree]) -> None:
        self._ops = ops
        self._fn = ops.compile(fn, small=False)
        self._weights: Tree = None

    def load(self, weights: Tree) -> None:
        self._weights = tree.apply(self._ops.asarray, weights)

    def __call__(self, *arrays: Tree) -> Tree:
        inputs = tree.apply(self._ops.asarray, arrays)
        outputs = self._fn(self._weights, *inputs)
        return tree.apply(self._ops.to_numpy, outputs)


class Backend(ABC):
    """Array operations, given to models and losses as `ops`. Axes and broadcasting follow NumPy.

    Arrays have `.shape`, slicing, arithmetic, comparisons and `@`. Use `ops` for everything else.
    """

    name: str

    def __init__(self, *, training: bool = False, gpu: bool = False) -> None:
        self.training = training  # it computes gradients

    # Elementwise
    abs: Unary
    exp: Unary
    log: Unary
    sqrt: Unary
    tanh: Unary
    sigmoid: Unary
    relu: Unary
    softplus: Unary
    maximum: Binary
    """`maximum(x, y)`, entry by entry."""
    minimum: Binary
    """`minimum(x, y)`, entry by entry."""
    where: Callable[[Array, Array, Array], Array]
    """`where(condition, x, y)`. Use it in place of a branch on an array's values."""
    clip: Callable[[Array, Any, Any], Array]
    """`clip(x, low, high)`."""
    zeros_like: Unary
    stop_gradient: Unary
    to_float: Unary

    # Shapes
    reshape: Callable[[Array, Sequence[int]], Array]
    """`reshape(x, shape)`."""
    transpose: Callable[[Array, Sequence[int]], Array]
    """`transpose(x, axes)`."""

    # Along the last axis
    argmax: Unary
    """`argmax(x)`, along the last axis."""
    log_softmax: Unary
    """`log_softmax(x)`, along the last axis."""

    # Conversion
    to_numpy: Callable[[Array], np.ndarray]

    @abstractmethod
    def asarray(self, value: np.ndarray) -> Array:
        """A constant, from a NumPy array."""

    @abstractmethod
    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        """Join arrays along an axis that they have."""

    @abstractmethod
    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        """Join arrays along a new axis."""

    @abstractmethod
    def split(self, x: Array, sizes: Sequence[int], axis: int = -1) -> Sequence[Array]:
        """Cut `x` into pieces of these sizes."""

    @abstractmethod
    def one_hot(self, indices: Array, size: int) -> Array:
        """Flags `[..., size]`, with a 1 at each index."""

    @abstractmethod
    def take(self, x: Array, indices: Array) -> Array:
        """Select along the last axis: `x` is `[..., n]`, and `indices` and the result are `[...]`."""

    @abstractmethod
    def conv2d(self, x: Array, kernel: Array, bias: Array, stride: tuple[int, int], same: bool = False) -> Array:
        """`x` is `[n, height, width, in]` and `kernel` `[height, width, in, out]`.

        With `same`, `x` is padded with zeros so that each side of the output is its own divided by the stride,
        rounded up.
        """

    def sum(self, x: Array, axis: int | None = None) -> Array:
        """The sum along one axis, or of all entries."""
        return x.sum(axis)

    def lerp(self, start: Array, end: Array, share: float) -> Array:
        return start + share * (end - start)

    def square_sum(self, vector: Array) -> Array:
        return self.sum(vector * vector)

    def adam(
        self, weights: Array, gradient: Array, m: Array, v: Array, constants: Array, adam: Adam
    ) -> tuple[Array, Array, Array]:
        """The weights and the two moments after one step of Adam, given its `constants`."""
        m = self.lerp(m, gradient, 1 - adam.beta1)
        v = self.lerp(v, gradient * gradient, 1 - adam.beta2)
        return weights - constants[2] * m / (self.sqrt(v) + constants[3]), m, v

    def rows(self, x: Array, indices: Array) -> Array:
        """`x[indices]`, along the first axis."""
        return x[indices]

    def columns(self, x: Array, indices: np.ndarray) -> Array:
        """`x[..., indices]`. Whole rows are copied faster than single entries, and so are their gradients."""
        transposed = self.transpose(self.reshape(x, (-1, x.shape[-1])), (1, 0))
        picked = self.rows(transposed, self.asarray(indices))
        return self.reshape(self.transpose(picked, (1, 0)), (*x.shape[:-1], len(indices)))

    def as_float32(self, arrays: Tree) -> Tree:
        """Cast a user's outputs back to float32, if this backend's promotion rules can make them float64."""
        return arrays

    def product(self, x: Array, kernel: Array) -> Array:
        """`x @ kernel`, for `[n, in]` and `[in, out]`. In evaluation, no row's last bits depend on the other rows."""
        return x @ kernel

    def dense(self, x: Array, kernel: Array, bias: Array) -> Array:
        """`x` is `[n, in]` and `kernel` `[in, out]`."""
        return x @ kernel + bias

    def layer_norm(self, x: Array, scale: Array, shift: Array, epsilon: float) -> Array:
        """`scale (x - μ) / √(σ² + epsilon) + shift`, where μ and σ are those of the last axis."""
        size = x.shape[-1]
        centred = x - (self.sum(x, -1) / size)[..., None]
        variance = self.sum(centred * centred, -1) / size
        return centred / self.sqrt(variance + epsilon)[..., None] * scale + shift

    def scan(self, step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, xs: Tree) -> tuple[Tree, Tree]:
        """Run `carry, y = step(carry, x)` along the first axis of `xs`. Returns the last carry and the stacked ys."""
        rows = [list(leaf) for leaf in tree.leaves(xs)]  # one unbind per leaf: its gradient is one stack
        ys = []
        for row in zip(*rows, strict=True):
            carry, y = step(carry, tree.from_leaves(xs, row))
            ys.append(y)
        return carry, tree.apply(lambda *steps: self.stack(steps), *ys)

    def fused_core(self, kind: str, weights: Tree, x: Array, state: Tree, first: Array) -> Array | None:
        """The outputs of a whole "lstm" or "gru" sequence from one kernel, or None where there is no such kernel."""
        return None

    def compile(self, fn: Callable[..., Tree], *, small: bool) -> Callable[..., Tree]:
        """`fn` in its fastest form. It takes and returns trees of arrays. `small` says that call overhead dominates."""
        return fn

    def loop(
        self,
        step: UpdateStep,
        *,
        small: bool,
        compilable: bool,
        reads: PythonState | None = None,
        one_thread: bool = False,
    ) -> UpdateLoop:
        """The fastest loop over `step`. `small` says that call overhead dominates.

        A `compilable` step runs none of the user's code, or only parts whose Python values `reads` gives.
        `one_thread` says that the step is too little work for a second thread, however many cores are free.
        """
        return UpdateLoop(self, step)

    def inference(self, fn: Callable[..., Tree], *, compilable: bool) -> Inference:
        """The fastest way to call `fn` on one batch after another. A `compilable` one runs none of the user's code."""
        return Inference(self, fn)

    def threads(self, count: int | None) -> AbstractContextManager[Any]:
        """Compute on `count` threads at most, where the framework lets that change. None leaves it as it is."""
        return nullcontext()

    def seeded(self, seed: int) -> AbstractContextManager[Any]:
        """Seed the framework's own randomness, which only native parts use, and restore it afterwards."""
        return nullcontext()

    def has_gpu(self) -> bool:
        return False

    def gradient(self, fn: Callable[[Tree], tuple[Array, Tree]], x: Tree) -> tuple[Tree, Tree]:
        """For `loss, extras = fn(x)`: the gradient of the loss by each array of `x`, and the extras."""
        raise NotImplementedError(f"the {self.name} backend only acts")

    def native_tokenizer(self, part: Any, example: Tree) -> NativePart:
        """Wrap a module or layer, given an example of the observations it will get."""
        raise NotImplementedError(f"the {self.name} backend has no native parts")

    def native_core(self, part: Any, input_size: int, size: int) -> tuple[NativePart, list[tuple[int, ...]]]:
        """Wrap a recurrent module or layer, building it if it is a class. Also returns the shapes of its states."""
        raise NotImplementedError(f"the {self.name} backend has no native parts")

    def rllib_module(self, module: Any, example: Tree) -> tuple[NativePart, Tree]:
        """Wrap an RLlib module, given example observations in the types it takes. Also returns its initial state."""
        raise NotImplementedError(f"RLlib has no modules for the {self.name} backend")


def single_precision(value: Any) -> np.ndarray:
    """`value` as an array, with NumPy's default float64 cast to the float32 that models compute in."""
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def same_padding(size: Sequence[int], kernel: Sequence[int], stride: Sequence[int]) -> list[tuple[int, int]]:
    """Zeros before and after each axis so that the output has `ceil(size / stride)` entries; the odd one goes after."""
    padding = []
    for length, window, step in zip(size, kernel, stride, strict=True):
        outputs = math.ceil(length / step)
        total = max((outputs - 1) * step + window - length, 0)
        before = total // 2
        padding.append((before, total - before))
    return padding


def state_shapes(state_size: int | Sequence[int]) -> list[tuple[int, ...]]:
    """A native cell's `state_size`, one width or several, as shapes."""
    widths = state_size if isinstance(state_size, Sequence) else [state_size]
    return [(int(width),) for width in widths]


def signature_of(call: tuple[Tree, Hashable]) -> Hashable:
    """A call's shapes and options. Calls with the same signature run the same kernels."""
    arrays, options = call
    shapes = tuple([leaf.shape for leaf in tree.leaves(arrays)])
    return shapes, options
