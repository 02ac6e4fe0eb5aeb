"""The replay's storage: a ring of rows, each linked to the one that follows it in its lane.

A row is a step, or the final observation of a truncated episode. So every observation is stored once, and a step's
successor is always the row that it links to. A row's *id* counts the rows before it, and its *slot* is its id modulo
the capacity. Links lead only to younger rows, so they never lead to one that has been overwritten.

Only a row with `has_state` can start a sequence. Outside the ring, "state" lists the states of just those rows.
"""

import sys
from collections.abc import Iterable

import lz4.block
import numpy as np

from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.fragment import NO_ROW, concatenate
from ray_rl.modules.masks import MASK

_STEP = ("inputs", "action", "reward", "terminated", "truncated", "first")
WORTH_COMPRESSING = 128  # bytes in a row
_OVERHEAD = sys.getsizeof(b"")


class Column:
    def __init__(self, capacity: int, example: np.ndarray) -> None:
        """`example` is one row."""
        self._rows = np.zeros((capacity, *example.shape), example.dtype)

    def put(self, slots: np.ndarray, values: np.ndarray) -> None:
        self._rows[slots] = values

    def clear(self, slots: np.ndarray) -> None:
        """These slots will not be read before they are written again."""

    def take(self, slots: np.ndarray) -> np.ndarray:
        return self._rows.take(slots, 0)

    def bytes_in(self, rows: int) -> int:
        """The bytes that it holds when its first `rows` are filled."""
        return self._rows[:rows].nbytes


class SparseColumn(Column):
    """Takes memory only for the slots that hold a value."""

    def __init__(self, capacity: int, example: np.ndarray) -> None:
        self._rows = np.full(capacity, b"", object)
        self._example, self._bytes = example, 0

    def put(self, slots: np.ndarray, values: np.ndarray) -> None:
        self._store(slots, map(self._pack, np.ascontiguousarray(values, self._example.dtype)))

    def clear(self, slots: np.ndarray) -> None:
        self._store(slots, [b""] * len(slots))

    def take(self, slots: np.ndarray) -> np.ndarray:
        data = bytearray().join(map(self._unpack, self._rows[slots.ravel()]))
        return np.frombuffer(data, self._example.dtype).reshape(*slots.shape, *self._example.shape)

    def bytes_in(self, rows: int) -> int:
        return self._bytes + rows * (_OVERHEAD + self._rows.itemsize)

    def _store(self, slots: np.ndarray, values: Iterable[bytes]) -> None:
        for slot, packed in zip(slots.tolist(), values, strict=True):
            self._bytes += len(packed) - len(self._rows[slot])
            self._rows[slot] = packed

    def _pack(self, row: np.ndarray) -> bytes:
        return row.tobytes()

    def _unpack(self, packed: bytes) -> bytes:
        return packed


class CompressedColumn(SparseColumn):
    def _pack(self, row: np.ndarray) -> bytes:
        return lz4.block.compress(row, store_size=False)

    def _unpack(self, packed: bytes) -> bytes:
        return lz4.block.decompress(packed, self._example.nbytes)


def blank_row(inputs: Tree, state: Tree, action: np.ndarray) -> dict[str, Tree]:
    """`link` is how many ids further on the next row is, or 0 if there is none yet. `error` sets the priority."""
    flags = {name: np.zeros((), bool) for name in ("terminated", "truncated", "first", "is_step", "has_state")}
    numbers = {"reward": np.zeros((), np.float32), "error": np.zeros((), np.float32), "link": np.zeros((), np.int64)}
    return {"inputs": inputs, "state": state, "action": action, **flags, **numbers}


def compressible(row: Tree) -> list[np.ndarray]:
    return [array for array in row["inputs"]["obs"].values() if array.nbytes >= WORTH_COMPRESSING]


def rows_of(fragment: Fragment, blank: Tree) -> tuple[dict[str, Tree], np.ndarray]:
    """The fragment's rows, lane after lane and linked within each, and the lane of each."""
    lane, time = np.nonzero(fragment.steps["valid"].T)
    steps = tree.select(fragment.steps, (time, lane))
    has_final = steps["truncated"] & ~steps["terminated"]
    places = np.arange(len(lane)) + has_final.cumsum() - has_final
    lanes = np.repeat(lane, 1 + has_final)

    rows = tree.apply(lambda x: np.zeros((len(lanes), *x.shape), x.dtype), blank | {"state": {}})
    starts = (steps["state_row"] != NO_ROW) | (not tree.leaves(blank["state"]))
    steps |= {"is_step": True, "has_state": starts}
    tree.assign({key: rows[key] for key in (*_STEP, "is_step", "has_state")}, places, steps)
    rows["state"] = tree.select(fragment.states, steps["state_row"][starts])
    if has_final.any():
        finals = tree.select(fragment.successors, steps["successor_row"][has_final])
        if MASK in finals["inputs"]["obs"]:  # a final observation may allow nothing, and still has a value
            mask = finals["inputs"]["obs"][MASK]
            mask |= ~mask.any(1, keepdims=True)
        finals["has_state"] = starts[has_final]
        tree.assign({key: rows[key] for key in ("inputs", "has_state")}, places[has_final] + 1, finals)
        states = concatenate([rows["state"], tree.select(finals["state"], finals["has_state"])])
        rows["state"] = tree.select(states, np.concatenate([places[starts], places[has_final & starts] + 1]).argsort())
    rows["link"][:-1] = lanes[1:] == lanes[:-1]
    return rows, lanes


def some_rows(rows: dict[str, np.ndarray], places: np.ndarray) -> dict[str, np.ndarray]:
    """The rows at these ascending places, of rows that are given by path."""
    flags = rows["has_state"]
    states = (flags.cumsum() - 1)[places[flags[places]]]
    return {path: column[states if path.startswith("state/") else places] for path, column in rows.items()}


class Ring:
    def __init__(self, capacity: int, blank: Tree, *, compress: bool, sparse_states: bool) -> None:
        kinds: dict[int, type[Column]] = {id(x): SparseColumn for x in tree.leaves(blank["state"]) if sparse_states}
        kinds |= {id(x): CompressedColumn for x in compressible(blank) if compress}
        self.capacity = capacity
        self.columns = tree.apply(lambda x: kinds.get(id(x), Column)(capacity, x), blank)
        self.oldest = self.end = 0  # it holds the ids from `oldest` up to `end`

    @property
    def size(self) -> int:
        return self.end - self.oldest

    @property
    def bytes(self) -> int:
        return sum(column.bytes_in(self.size) for column in tree.leaves(self.columns))

    def append(self, rows: Tree) -> np.ndarray:
        """Returns the rows' ids. An interruption leaves only whole rows between `oldest` and `end`."""
        ids = self.end + np.arange(len(rows["link"]))
        self.oldest = min(max(self.oldest, self.end + len(ids) - self.capacity), self.end)
        kept = slice(-self.capacity, None)
        slots = ids[kept] % self.capacity

        def put_states(column: Column, states: np.ndarray) -> None:
            owners = slots[rows["has_state"][kept]]
            column.clear(slots)
            column.put(owners, states[len(states) - len(owners) :])

        tree.apply(lambda column, values: column.put(slots, values[kept]), self.columns | {"state": {}}, rows)
        tree.apply(put_states, self.columns["state"], rows["state"])
        self.oldest, self.end = max(self.oldest, self.end + len(ids) - self.capacity), self.end + len(ids)
        return ids

    def get(self, name: str, ids: np.ndarray) -> Tree:
        slots = ids % self.capacity
        return tree.apply(lambda column: column.take(slots), self.columns[name])

    def put(self, name: str, ids: np.ndarray, values: np.ndarray) -> None:
        self.columns[name].put(ids % self.capacity, values)

    def follow(self, ids: np.ndarray, length: int) -> np.ndarray:
        """`[length, n]`: each of these rows and those after it in its lane. Where a lane runs out, its last repeats."""
        path = np.empty((length, len(ids)), np.int64)
        path[0] = ids
        for t in range(1, length):
            path[t] = path[t - 1] + self.get("link", path[t - 1])
        return path
