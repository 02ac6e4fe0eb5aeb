"""Many envs' values, kept as the arrays that a vector env gives or takes."""

from collections.abc import Sequence
from typing import Any

from ray_rl.core import tree
from ray_rl.core.tree import Tree


class Stacked(Sequence[Any]):
    """It reads as a list with a value for each env. Code that knows of it takes the `arrays`, `[envs, ...]`, whole."""

    def __init__(self, arrays: Tree) -> None:
        self.arrays = arrays
        self._size = len(tree.leaves(arrays)[0])

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return tree.select(self.arrays, index)


def taken(values: Sequence[Any], ids: Sequence[int]) -> Sequence[Any]:
    """The values of these envs."""
    if isinstance(values, Stacked):
        return Stacked(values[list(ids)])
    return [values[index] for index in ids]
