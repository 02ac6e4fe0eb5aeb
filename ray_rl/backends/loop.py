"""Many calls of one training step. Each framework has a faster subclass, which gives the same numbers."""

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any

from ray_rl import tree
from ray_rl.tree import Tree

if TYPE_CHECKING:
    from ray_rl.backends.base import Backend

Step = Callable[[Tree, Tree, Any], tuple[Tree, Tree]]  # (carry, arrays, options) -> (carry, outputs)


class Loop:
    """The carry keeps its shapes from step to step, so a subclass can hold it in one place and update it there."""

    def __init__(self, ops: "Backend", step: Step) -> None:
        self._ops, self._step = ops, step
        self._carry: Tree = None
        self._given_back: Tree = None  # a copy of the carry, until that moves on

    def __call__(self, carry: Tree, calls: Iterable[tuple[Tree, Hashable]]) -> tuple[Tree, list[Tree]]:
        """The last carry, and each call's outputs. A call is NumPy arrays and options, and its outputs are NumPy too.

        Neither carry, the one given or the one given back, is ever changed.
        """
        current, self._given_back = carry is self._given_back, None
        if not current:
            self._load(carry)
        outputs = [self._advance(arrays, options) for arrays, options in calls]
        self._given_back = self._read()
        return self._given_back, [tree.apply(self._ops.to_numpy, each) for each in outputs]

    def _load(self, carry: Tree) -> None:
        self._carry = carry

    def _advance(self, arrays: Tree, options: Hashable) -> Tree:
        self._carry, outputs = self._step(self._carry, tree.apply(self._ops.asarray, arrays), options)
        return outputs

    def _read(self) -> Tree:
        return self._carry
