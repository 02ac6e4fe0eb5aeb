"""Any action as a Q-function takes it: a *branch* for each discrete choice, and the entries of its Boxes.

A Q-function has an output for each choice of each branch, and an action is worth the mean of its choices' outputs
(Tavakoli et al. 2018; Seyde et al. 2023). So the best action, and the expectation under a policy, are found branch by
branch, however many combinations there are.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.modules.spaces.action_spaces import NestedActions, leaves_of
from ray_rl.modules.spaces.actions import Actions, DiscreteActions, MultiBinaryActions
from ray_rl.modules.spaces.masks import ILLEGAL
from ray_rl.modules.spaces.segments import Selection, ranges

_OFF = -1  # in place of a column: a flag has one number, for being on
_PADDING = -2


class Branches:
    """A *table* is `[..., branches, widest]`: a row for each branch, padded to the size of the widest."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self.sizes = actions.choices
        self.box_size = actions.box_size
        self._score_columns = _choice_columns(actions, "dist_size")
        self._stored_columns = _choice_columns(actions, "feature_size")
        self._value_columns = _padded(ranges(self.sizes))
        self._box_columns = Selection(_box_columns(actions, "feature_size"))
        means = _box_columns(actions, "dist_size")
        box_sizes = [leaf.box_size for leaf in leaves_of(actions)]
        self._gaussian_columns = Selection(np.concatenate([means, means + np.repeat(box_sizes, box_sizes)]))

    def scores(self, ops: Backend, inputs: Array) -> Array:
        """The table of the logits, or of the Q-values, among `action_dist_inputs`. Its padding is illegal."""
        return _table(ops, inputs, self._score_columns, off=0.0, padding=ILLEGAL)

    def values(self, ops: Backend, outputs: Array) -> Array:
        """The table of a critic's outputs."""
        return _table(ops, outputs, self._value_columns, off=0.0, padding=0.0)

    def chosen(self, ops: Backend, action: Array) -> Array:
        """Each branch's choice in a stored action, `[..., branches]`."""
        if self._actions.dtype is np.float32:  # choices are one-hot, and a flag is 0 or 1
            return ops.argmax(_table(ops, action, self._stored_columns, off=0.5, padding=0.0))
        return action if self._actions.shape else action[..., None]

    def box(self, ops: Backend, action: Array) -> Array:
        """The entries of a stored action's Boxes, or None if it has none."""
        return self._box_columns(ops, action) if self.box_size else None

    def gaussian(self, ops: Backend, inputs: Array) -> Array:
        """The means of those entries and then their log standard deviations, from `action_dist_inputs`."""
        return self._gaussian_columns(ops, inputs)

    def value(self, ops: Backend, table: Array, chosen: Array) -> Array:
        """Q of an action: the mean of its choices' entries."""
        return self.mean(ops, ops.take(table, chosen))

    def mean(self, ops: Backend, x: Array) -> Array:
        """The mean of `[..., branches]`."""
        return ops.sum(x, -1) / len(self.sizes) if len(self.sizes) > 1 else x[..., 0]

    def choice_values(self, ops: Backend, table: Array, probabilities: Array) -> Array:
        """A table of the Q of each choice, when the other branches choose with these probabilities.

        Learning fixes only the sum of an action's entries, so two tables can be compared only in this form.
        """
        if len(self.sizes) == 1:
            return table
        expected = ops.sum(probabilities * table, -1)
        return self.mean(ops, expected)[..., None, None] + (table - expected[..., None]) / len(self.sizes)

    def like_the_action(self, table: np.ndarray) -> Any:
        """One table's rows, nested like the action. A part with several branches has a list of them, and a Box None."""
        rows = (row[:size] for row, size in zip(table, self.sizes, strict=True))
        return _nested(self._actions, rows)


def _nested(actions: Actions, rows: Iterator[np.ndarray]) -> Any:
    if isinstance(actions, NestedActions):
        return actions.nested([_nested(part, rows) for part in actions.parts.values()])
    if isinstance(actions, DiscreteActions):
        return next(rows)
    return list(islice(rows, len(actions.choices))) or None


def _leaves(actions: Actions, width: str) -> Iterator[tuple[Actions, int]]:
    """Each part that has no parts, and its first column where they lie side by side, each with its `width`."""
    start = 0
    for leaf in leaves_of(actions):
        yield leaf, start
        start += getattr(leaf, width)


def _choice_columns(actions: Actions, width: str) -> np.ndarray:
    rows: list[Sequence[int]] = []
    for leaf, start in _leaves(actions, width):
        if isinstance(leaf, MultiBinaryActions):
            rows += [(_OFF, start + flag) for flag in range(leaf.dist_size)]
        else:
            rows += ranges(leaf.choices, start)
    return _padded(rows)


def _box_columns(actions: Actions, width: str) -> np.ndarray:
    columns: list[int] = []
    for leaf, start in _leaves(actions, width):
        columns += range(start, start + leaf.box_size)
    return np.array(columns, np.int64)


def _padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows), default=0)), _PADDING, np.int64)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


def _table(ops: Backend, x: Array, columns: np.ndarray, *, off: float, padding: float) -> Array:
    table = ops.reshape(Selection(columns.ravel().clip(min=0))(ops, x), (*x.shape[:-1], *columns.shape))
    if columns.min() >= 0:
        return table
    return ops.where(ops.asarray(columns >= 0), table, ops.asarray(np.where(columns == _OFF, off, padding)))
