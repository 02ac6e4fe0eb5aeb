"""Many calls of one training step. Each framework has a faster subclass, which gives the same numbers."""

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any

from ray_rl import tree
from ray_rl.tree import Tree

if TYPE_CHECKING:
    from ray_rl.backends.base import Backend

Step = Callable[[Tree, Tree, Any], tuple[Tree, Tree]]  # (carry, arrays, options) -> (carry, outputs)
Calls = Iterable[tuple[Tree, Hashable]]  # the arrays, in NumPy, and the options of each step


class Loop:
    def __init__(self, ops: "Backend", step: Step) -> None:
        self._ops, self._step = ops, step

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        """The last carry, and each call's outputs in NumPy. A carry keeps its shapes, and never changes in place."""
        outputs = []
        for arrays, options in calls:
            carry, output = self._step(carry, tree.apply(self._ops.asarray, arrays), options)
            outputs.append(output)
        return carry, self._in_numpy(outputs)

    def _in_numpy(self, outputs: list[Tree]) -> list[Tree]:
        """Left until the end, since it waits for a GPU."""
        return [tree.apply(self._ops.to_numpy, output) for output in outputs]


def kind_of(call: tuple[Tree, Hashable]) -> Hashable:
    """Calls of one kind run the same kernels."""
    return tuple([leaf.shape for leaf in tree.leaves(call[0])]), call[1]
