"""Gradient steps on flat vectors of weights, with one state in every framework."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ray_rl.algorithms.base import ALL_WEIGHTS, Algorithm
from ray_rl.backends import Array, Backend
from ray_rl.backends.base import adam_constants
from ray_rl.core import heartbeat, tree
from ray_rl.core.tree import Tree

MOMENTS = ("adam_m", "adam_v")

Due = tuple[str, ...]  # the parts that learn in one step
Flat = dict[str, Array]  # one vector for each part that has its own rate and count of steps


class Layout:
    """Where each named array lies: in the vector of the part that its path begins with."""

    def __init__(self, arrays: Mapping[str, np.ndarray], parts: Iterable[str]) -> None:
        self._shapes = {
            part: {name: array.shape for name, array in arrays.items() if part in (ALL_WEIGHTS, name.partition("/")[0])}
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
    """What one step measured."""

    terms: dict[str, float]
    td_errors: tuple[np.ndarray, ...]  # one, or none


class Optimiser:
    """`loss(weights, target, batch, coefficients, due)` gives an algorithm's terms. `hints` are `Backend.loop`'s."""

    def __init__(self, ops: Backend, algorithm: Algorithm, loss: Callable[..., Tree], **hints: bool) -> None:
        self._ops, self._algorithm, self._loss = ops, algorithm, loss
        self.target_update = algorithm.target_update()
        self._loop = ops.loop(self._gradient_step, **hints)
        self._names: dict[Due, list[str]] = {}  # of what a step measures

    def initial(self, weights: dict[str, np.ndarray]) -> OptimiserState:
        vectors = {"weights": weights} | dict.fromkeys(MOMENTS, tree.apply(np.zeros_like, weights))
        vectors |= {"target": weights} if self.target_update else {}
        return OptimiserState(tree.apply(self._ops.asarray, vectors), dict.fromkeys(weights, 0))

    def run(
        self, state: OptimiserState, batches: Iterable[Tree], coefficients: Mapping[str, float]
    ) -> tuple[OptimiserState, list[Measured]]:
        """A step for each batch. The rates are among the `coefficients`."""
        part_steps, dues, moves = dict(state.part_steps), [], []
        values = np.array([*coefficients.values()], np.float32)

        def calls() -> Iterator[tuple[Tree, Any]]:
            for number, batch in enumerate(batches, state.steps + 1):
                heartbeat.beat()
                dues.append(due := self._algorithm.parts_due(number))
                moves.append(bool(self.target_update and number % self.target_update[0] == 0))
                part_steps.update({part: part_steps[part] + 1 for part in due})
                constants = [
                    adam_constants(coefficients[self._algorithm.rates[part]], part_steps[part]) for part in due
                ]
                yield (batch, values, np.array(constants, np.float32)), (tuple(coefficients), due, moves[-1])

        vectors, outputs = self._loop(state.vectors, calls())
        measured = [
            Measured(dict(zip(self._names[due], row.tolist(), strict=True)), errors)
            for due, (row, errors) in zip(dues, outputs, strict=True)
        ]
        return OptimiserState(vectors, part_steps, state.steps + len(dues), state.target_moves + sum(moves)), measured

    def _gradient_step(
        self, vectors: dict[str, Flat], arrays: Tree, options: tuple[tuple[str, ...], Due, bool]
    ) -> tuple[dict[str, Flat], tuple[Array, tuple[Array, ...]]]:
        ops, limit, (batch, values, constants) = self._ops, self._algorithm.settings.grad_clip, arrays
        names, due, moving = options
        coefficients = {name: values[number] for number, name in enumerate(names)}

        def loss(weights: Flat) -> tuple[Array, Tree]:
            terms = self._loss(vectors["weights"] | weights, vectors.get("target", {}), batch, coefficients, due)
            return terms["total_loss"], terms

        gradients, terms = ops.gradient(loss, {part: vectors["weights"][part] for part in due})
        squares = tree.apply(ops.square_sum, gradients)
        after = {key: dict(flat) for key, flat in vectors.items()}
        weights, m, v = (after[key] for key in ("weights", *MOMENTS))
        for number, (part, gradient) in enumerate(gradients.items()):
            if limit is not None:
                gradient = gradient * (limit / ops.maximum(ops.sqrt(squares[part]), limit))
            weights[part], m[part], v[part] = ops.adam(weights[part], gradient, m[part], v[part], constants[number])
        if moving and self.target_update:
            tau = self.target_update[1]
            after["target"] = (
                weights if tau == 1 else tree.apply(partial(ops.lerp, share=tau), after["target"], weights)
            )

        terms["grad_norm"] = ops.sqrt(sum(squares.values()))
        errors = (terms.pop("td_error"),) if "td_error" in terms else ()
        self._names[due] = list(terms)
        return after, (ops.stack(list(terms.values())), errors)
