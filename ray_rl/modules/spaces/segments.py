"""Computing on many runs of columns at once, so that the number of calls does not grow with a space's parts."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ray_rl.backends import Array, Backend


class Selection:
    """`x[..., columns]`, with no copy where those are one run."""

    def __init__(self, columns: Sequence[int] | np.ndarray) -> None:
        self.columns = np.array(columns, np.int64)
        start = int(self.columns[0]) if len(self.columns) else 0
        stop = start + len(self.columns)
        self._run = slice(start, stop) if np.array_equal(self.columns, np.arange(start, stop)) else None

    def __call__(self, ops: Backend, x: Array) -> Array:
        if self._run is None:
            return ops.columns(x, self.columns)
        return x if len(self.columns) == x.shape[-1] else x[..., self._run]

    def inverse(self) -> "Selection":
        """The selection that undoes this one, which must take each column once."""
        return Selection(np.argsort(self.columns))


def ranges(sizes: Sequence[int], start: int = 0) -> list[range]:
    """The columns of runs that lie side by side."""
    ends = start + np.cumsum(sizes, dtype=np.int64)
    return [range(end - size, end) for size, end in zip(sizes, ends, strict=True)]


def joined(ops: Backend, pieces: Sequence[Array]) -> Array:
    return ops.concat(pieces) if len(pieces) > 1 else pieces[0]


class Segments:
    """Runs of columns side by side, such as the logits of each entry of a MultiDiscrete.

    The runs of one size form a *table*, `[..., runs, size]`.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        by_size: dict[int, list[int]] = {}
        for run, size in enumerate(sizes):
            by_size.setdefault(size, []).append(run)
        self._shapes = [(len(runs), size) for size, runs in by_size.items()]
        order = [run for runs in by_size.values() for run in runs]
        columns = ranges(sizes)
        self._runs = Selection(order)
        self._runs_back = self._runs.inverse()
        self._columns = Selection([column for run in order for column in columns[run]])
        self._columns_back = self._columns.inverse()

    def tables(self, ops: Backend, x: Array) -> list[Array]:
        pieces = _cut(ops, self._columns(ops, x), [runs * size for runs, size in self._shapes])
        return [ops.reshape(piece, (*x.shape[:-1], *shape)) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def flat(self, ops: Backend, tables: Sequence[Array]) -> Array:
        """The inverse of `tables`."""
        pieces = [ops.reshape(table, (*table.shape[:-2], table.shape[-2] * table.shape[-1])) for table in tables]
        return self._columns_back(ops, joined(ops, pieces))

    def by_table(self, ops: Backend, x: Array) -> Sequence[Array]:
        """One value for each run, `[..., len(sizes)]`, as `[..., runs]` for each table."""
        return _cut(ops, self._runs(ops, x), [runs for runs, _ in self._shapes])

    def argmax(self, ops: Backend, x: Array) -> Array:
        """Within each run."""
        return self._runs_back(ops, joined(ops, [ops.argmax(table) for table in self.tables(ops, x)]))

    def one_hots(self, ops: Backend, indices: Array) -> Array:
        """`[..., len(sizes)]` indices as `[..., sum(sizes)]`."""
        pairs = zip(self.by_table(ops, indices), self._shapes, strict=True)
        return self.flat(ops, [ops.one_hot(own, size) for own, (_, size) in pairs])


segments = cache(Segments)


def _cut(ops: Backend, x: Array, sizes: Sequence[int]) -> Sequence[Array]:
    return ops.split(x, sizes) if len(sizes) > 1 else [x]
