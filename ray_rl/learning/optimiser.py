"""Adam (Kingma and Ba 2015) on flat vectors of weights: one formula and one state in every framework."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ray_rl import tree
from ray_rl.algorithms.base import WHOLE, Algorithm
from ray_rl.backends import Array, Backend
from ray_rl.tree import Tree

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5
MOMENTS = ("adam_m", "adam_v")

Due = tuple[str, ...]  # the parts that learn in one step
Flat = dict[str, Array]  # one vector for each part that has its own rate and count of steps


class Layout:
    """Where each named array lies: in the vector of the part that its path begins with."""

    def __init__(self, arrays: Mapping[str, np.ndarray], parts: Iterable[str]) -> None:
        self._shapes = {
            part: {name: array.shape for name, array in arrays.items() if part in (WHOLE, name.partition("/")[0])}
            for part in parts
        }
        self._sizes = {part: [math.prod(shape) for shape in shapes.values()] for part, shapes in self._shapes.items()}
        self.size = sum(map(sum, self._sizes.values()))

    def pack(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            part: np.concatenate([arrays[name].ravel() for name in shapes], dtype=np.float32)
            for part, shapes in self._shapes.items()
        }

    def unpack(self, ops: Backend, flat: Flat) -> dict[str, Array]:
        return {
            name: piece if len(shape) == 1 else ops.reshape(piece, shape)
            for part, vector in flat.items()
            for (name, shape), piece in zip(
                self._shapes[part].items(), ops.split(vector, self._sizes[part]), strict=True
            )
        }


@dataclass(frozen=True)
class OptimiserState:
    """No step changes it, or its arrays, in place. So an update can be dropped whole, and a snapshot needs no copy."""

    vectors: dict[str, Flat]  # "weights", Adam's moments and, if there is one, the "target"
    part_steps: dict[str, int]
    steps: int = 0
    target_moves: int = 0


class Measured(NamedTuple):
    """What one step measured. The arrays stay on their device until all the steps are done."""

    names: list[str]
    values: Array
    td_errors: tuple[Array, ...]  # one, or none


class Optimiser:
    """`loss(weights, target, batch, coefficients, due)` gives an algorithm's terms. `small` is as in `compile`."""

    def __init__(self, ops: Backend, algorithm: Algorithm, loss: Callable[..., Tree], *, small: bool) -> None:
        self._ops, self._algorithm, self._loss, self._small = ops, algorithm, loss, small
        self.target_move = algorithm.target_move()
        self._compiled: dict[Due, Callable[..., Tree]] = {}
        self._names: dict[Due, list[str]] = {}  # of what each of those measures

    def initial(self, weights: dict[str, np.ndarray]) -> OptimiserState:
        vectors = {"weights": weights} | dict.fromkeys(MOMENTS, tree.apply(np.zeros_like, weights))
        vectors |= {"target": weights} if self.target_move else {}
        return OptimiserState(tree.apply(self._ops.asarray, vectors), dict.fromkeys(weights, 0))

    def step(
        self, state: OptimiserState, batch: Tree, coefficients: Tree, values: Mapping[str, float]
    ) -> tuple[OptimiserState, Measured]:
        """`values` are the `coefficients` as plain numbers, among them the rates."""
        ops, steps, moves = self._ops, state.steps + 1, state.target_moves
        due = self._algorithm.parts_due(steps)
        part_steps = state.part_steps | {part: state.part_steps[part] + 1 for part in due}
        constants = [_constants(values[self._algorithm.rates[part]], part_steps[part]) for part in due]
        if due not in self._compiled:
            self._compiled[due] = ops.compile(partial(self._gradient_step, due), small=self._small)
        arrays = tree.apply(ops.asarray, (batch, np.array(constants, np.float32)))
        stepped, row, errors = self._compiled[due](state.vectors, coefficients, *arrays)
        vectors = tree.merge(state.vectors, stepped)
        if self.target_move and steps % self.target_move[0] == 0:
            tau, moves = self.target_move[1], moves + 1
            moved = partial(ops.lerp, share=tau)
            vectors["target"] = (
                vectors["weights"] if tau == 1 else tree.apply(moved, vectors["target"], vectors["weights"])
            )
        return OptimiserState(vectors, part_steps, steps, moves), Measured(self._names[due], row, errors)

    def _gradient_step(
        self, due: Due, vectors: dict[str, Flat], coefficients: Tree, batch: Tree, constants: Array
    ) -> tuple[Tree, Array, tuple[Array, ...]]:
        ops, limit = self._ops, self._algorithm.settings.grad_clip

        def loss(weights: Flat) -> tuple[Array, Tree]:
            terms = self._loss(vectors["weights"] | weights, vectors.get("target", {}), batch, coefficients, due)
            return terms["total_loss"], terms

        gradients, terms = ops.gradient(loss, {part: vectors["weights"][part] for part in due})
        squares = {part: ops.sum(gradient * gradient) for part, gradient in gradients.items()}
        stepped: Tree = {key: {} for key in ("weights", *MOMENTS)}
        for number, (part, gradient) in enumerate(gradients.items()):
            if limit is not None:
                gradient = gradient * (limit / ops.maximum(ops.sqrt(squares[part]), limit))
            m = stepped["adam_m"][part] = ops.lerp(vectors["adam_m"][part], gradient, 1 - BETA1)
            v = stepped["adam_v"][part] = ops.lerp(vectors["adam_v"][part], gradient * gradient, 1 - BETA2)
            rate, epsilon = constants[number, 0], constants[number, 1]
            stepped["weights"][part] = vectors["weights"][part] - rate * m / (ops.sqrt(v) + epsilon)
        terms["grad_norm"] = ops.sqrt(sum(squares.values()))
        errors = (terms.pop("td_error"),) if "td_error" in terms else ()
        self._names[due] = list(terms)
        return stepped, ops.stack(list(terms.values())), errors


def _constants(lr: float, step: int) -> tuple[float, float]:
    """The rate and epsilon with the bias corrections of this step (counted from 1) folded in."""
    root = math.sqrt(1 - BETA2**step)
    return lr * root / (1 - BETA1**step), EPSILON * root
