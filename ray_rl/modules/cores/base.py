"""The base of every recurrent core, in every framework."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ray_rl.backends import NUMPY, Array, Backend
from ray_rl.config.model import SEQUENCE_LENGTH
from ray_rl.core import Tree, tree
from ray_rl.core.errors import SpecError
from ray_rl.modules.shapes import Checker, Spec, as_pair

CoreStep = Callable[[Tree, Tree], tuple[Tree, Tree]]  # (x, state) -> (output, state)
_TRIAL_STEPS = 70


def scan_with_resets(
    ops: Backend, step: CoreStep, xs: Tree, state: Tree, initial: Tree, first: Array, valid: Array | None = None
) -> tuple[Tree, Tree]:
    """Run `step` along `[T, B, ...]`. The state resets where `first`, and is kept unchanged where not `valid`."""
    initial = tree.apply(ops.asarray, initial)

    def choose(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
        def where(x: Array, y: Array) -> Array:
            other_axes = (1,) * (len(y.shape) - 1)
            return ops.where(ops.reshape(condition, (-1, *other_axes)), x, y)

        return tree.apply(where, if_true, if_false)

    def one_step(state: Tree, now: Tree) -> tuple[Tree, Tree]:
        output, after = step(now["x"], choose(now["first"], initial, state))
        if valid is not None:
            after = choose(now["valid"], after, state)
        return after, output

    steps = {"x": xs, "first": first}
    if valid is not None:
        steps["valid"] = valid
    state, outputs = ops.scan(one_step, state, steps)
    return outputs, state


class RecurrentCore(ABC):
    """A recurrent core written once for every framework.

    A subclass makes its weights, declares its state if that is not one vector `h`, and writes one step. Initial
    state, resets, sequences and checks are supplied here.

    Give the class as `model.core`. The constructor gets `model.core_config` as keywords, after `input_size` and
    `size`, which is `model.lstm_cell_size`.
    """

    sequence_length = SEQUENCE_LENGTH
    """The default for `model.max_seq_len`, the length of training sequences."""

    def __init__(self, input_size: int, size: int) -> None:
        self.input_size = input_size
        self.size = size

    def init_weights(self, rng: np.random.Generator) -> Tree:
        """The initial weights: a dict, nested or not, of NumPy arrays."""
        return {}

    def state_specs(self) -> dict[str, Any]:
        """A `Spec` for each array of the state. Its first dimension is the batch, `b`, and the others have sizes."""
        return {"h": Spec("b hidden", hidden=self.size)}

    @abstractmethod
    def step(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        """Map `x`, `[b, input_size]`, and the state to the output, `[b, size]`, and the next state."""

    def sequence(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> tuple[Array, Tree]:
        """Map `x`, `[t, b, input_size]`, to the outputs, `[t, b, size]`, and the last state.

        The state starts anew before each step where `first`, `[t, b]`, is set. This takes one step after another. A
        subclass may give the same numbers by a faster way. At start-up that is compared with `step` on some random
        steps, and a core where they differ is refused.
        """
        return self._stepped(ops, weights, x, state, first)

    def initial_state(self) -> Tree:
        """The state at an episode's start, without a batch axis. By default it is zeros."""
        return tree.apply(self._zeros, self._specs["state"])

    def advance(self, ops: Backend, weights: Tree, x: Array, state: Tree) -> tuple[Array, Tree]:
        """Run `step`, with checks."""
        batch = x.shape[0]
        if not self._checker.is_verified(batch):
            self._check("input", x, b=batch)
            self._check("state", state, b=batch)
        elif type(self).__module__.startswith(__package__):  # built in; a user's outputs are always checked
            return self.step(ops, weights, x, state)
        returned = self.step(ops, weights, x, state)
        is_pair = type(returned) is tuple and len(returned) == 2
        if not (is_pair and self._checker.is_as_before(batch, *returned)):
            returned = self._checked(ops, returned, batch)
            self._checker.mark_verified(batch, *returned)
        return returned

    def unroll(
        self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array, valid: Array | None = None
    ) -> tuple[Array, Tree]:
        """Outputs `[t, b, size]` and the last state, for inputs `[t, b, input_size]` and flags `[t, b]`."""
        self._check_sequence(x, state, first)
        if valid is not None or not self._has_own_sequence:
            return self._stepped(ops, weights, x, state, first, valid)
        returned = ops.as_float32(self.sequence(ops, weights, x, state, first))
        outputs, state = as_pair(returned, f"{self._name}.sequence", "outputs, state")
        self._check("output sequence", outputs, t=x.shape[0], b=x.shape[1])
        self._check("next state", state, b=x.shape[1])
        return outputs, state

    def verify_sequence(self) -> None:
        """Raise unless a `sequence` of the subclass's own gives what stepping does, on some steps with resets."""
        if not self._has_own_sequence:
            return
        rng = np.random.default_rng(0)
        first = rng.random((_TRIAL_STEPS, 3)) < [0, 0.1, 0.5]
        earlier, x = rng.standard_normal((2, *first.shape, self.input_size), np.float32)
        state = tree.apply(lambda x: np.stack([x] * first.shape[1]), self.initial_state())
        weights = tree.apply(lambda x: x + 0.01 * rng.standard_normal(np.shape(x)), self.init_weights(rng))  # not 0
        weights, state = tree.apply(NUMPY.asarray, (weights, state))
        _, state = self._stepped(NUMPY, weights, earlier, state, first)
        whole = self.unroll(NUMPY, weights, x, state, first)
        stepped = self._stepped(NUMPY, weights, x, state, first)
        same_outputs, same_state = tree.apply(partial(np.allclose, rtol=1e-3, atol=1e-3), whole, stepped)
        if not (same_outputs and all(tree.leaves(same_state))):
            difference = "another last state" if same_outputs else "other outputs"
            raise SpecError(
                f"{self._name}.sequence gives {difference} than its step does. It should begin from `state`, and from "
                "the initial state before each step where `first` is set."
            )

    def _stepped(
        self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array, valid: Array | None = None
    ) -> tuple[Array, Tree]:
        x, step = self._for_sequence(ops, weights, x)

        def checked_step(x: Array, state: Tree) -> tuple[Array, Tree]:
            return self._checked(ops, step(x, state), x.shape[0])

        return scan_with_resets(ops, checked_step, x, state, self.initial_state(), first, valid)

    def outputs(self, ops: Backend, weights: Tree, x: Array, state: Tree, first: Array) -> Array:
        """The outputs of `unroll` without the last state. A backend may have a faster kernel for these."""
        return self.unroll(ops, weights, x, state, first)[0]

    def _for_sequence(self, ops: Backend, weights: Tree, x: Array) -> tuple[Array, CoreStep]:
        """The inputs and the step to loop over. Work that needs no state can be done here, once for all steps."""
        return x, partial(self.step, ops, weights)

    @cached_property
    def _has_own_sequence(self) -> bool:
        """An attribute of that name which cannot take `sequence`'s arguments is the subclass's own affair."""
        try:
            inspect.signature(self.sequence).bind(*range(5))
        except TypeError:
            return False
        return type(self).sequence is not RecurrentCore.sequence

    @cached_property
    def _name(self) -> str:
        return type(self).__name__

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._name)

    @cached_property
    def _specs(self) -> dict[str, Any]:
        state = self.state_specs()
        return {
            "input": Spec("b features", features=self.input_size),
            "input sequence": Spec("t b features", features=self.input_size),
            "resets": Spec("t b", "bool"),
            "output": Spec("b hidden", hidden=self.size),
            "output sequence": Spec("t b hidden", hidden=self.size),
            "state": state,
            "next state": state,
        }

    def _check(self, what: str, values: Tree, **sizes: int) -> None:
        self._checker.check(what, self._specs[what], values, **sizes)

    def _check_sequence(self, x: Array, state: Tree, first: Array) -> None:
        self._check("input sequence", x)
        self._check("resets", first, t=x.shape[0], b=x.shape[1])
        self._check("state", state, b=x.shape[1])

    def _checked(self, ops: Backend, returned: Any, batch: int) -> tuple[Array, Tree]:
        output, state = as_pair(ops.as_float32(returned), f"{self._name}.step", "output, state")
        self._check("output", output, b=batch)
        self._check("next state", state, b=batch)
        return output, state

    def _zeros(self, spec: Any) -> np.ndarray:
        if not (isinstance(spec, Spec) and spec.dims[:1] == ["b"] and set(spec.dims[1:]) <= spec.sizes.keys()):
            raise SpecError(
                f"{self._name}.state_specs has {spec}. Each entry is a Spec that starts with the batch, b, and gives "
                'the other sizes: Spec("b hidden", hidden=64).'
            )
        return np.zeros([spec.sizes[name] for name in spec.dims[1:]], spec.dtype)
