"""The replay's storage: a ring of rows, each linked to the one that follows it in its lane.

A row is a step, or the final observation of an episode: of each truncated one, and on request of each terminated one.
So every observation is stored once, and a step's successor is always the row that it links to. A row's *id* counts the
rows before it, and its *slot* is its id modulo the capacity. Links lead only to younger rows, so they never lead to one
that has been overwritten.

Only a row with `has_state` can start a sequence. Outside the ring, "state" lists the states of just those rows,
and "central" is a table of a central critic's inputs, which the agents of one env step share.
"""

import sys
from functools import partial

import lz4.block
import numpy as np

from ray_rl.core import Fragment, Tree, tree
from ray_rl.core.fragment import CENTRAL, NO_ROW, concatenate
from ray_rl.modules.spaces.masks import MASK

_STEP = ("inputs", "action", "reward", "terminated", "truncated", "first", "extra", "is_step", "has_state")
WORTH_COMPRESSING = 128  # bytes in a row
_TABLES: Tree = {"state": {}, "central": {}}  # the parts that have no entry for each row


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


class PackedColumn(Column):
    """Holds each value as bytes, which may be compressed. So a slot can be empty, and several can share one value."""

    def __init__(self, capacity: int, example: np.ndarray, *, compress: bool = False) -> None:
        self._rows = np.full(capacity, b"", object)
        self._sizes = np.zeros(capacity, np.float32)
        self._example = example
        self._compress = compress

    def put(self, slots: np.ndarray, values: np.ndarray) -> None:
        self.share(slots, values, np.arange(len(values)))

    def share(self, slots: np.ndarray, table: np.ndarray, rows: np.ndarray) -> None:
        """Give each slot its row of the table."""
        pack = partial(lz4.block.compress, store_size=False) if self._compress else np.ndarray.tobytes
        values = np.ascontiguousarray(table, self._example.dtype).reshape(-1, self._example.size)
        packed = np.array(list(map(pack, values)), object)
        sizes = np.fromiter(map(sys.getsizeof, packed), float)
        sharers = np.bincount(rows)
        self._rows[slots] = packed[rows]
        self._sizes[slots] = sizes[rows] / sharers[rows]

    def clear(self, slots: np.ndarray) -> None:
        self._rows[slots] = b""
        self._sizes[slots] = 0

    def take(self, slots: np.ndarray) -> np.ndarray:
        packed = self._rows[slots.ravel()]
        if self._compress:
            size = self._example.nbytes
            data = bytearray().join([lz4.block.decompress(each, size) for each in packed])
        else:
            data = bytearray().join(packed)
        return np.frombuffer(data, self._example.dtype).reshape(*slots.shape, *self._example.shape)

    def bytes_in(self, rows: int) -> int:
        return round(self._sizes.sum(dtype=float)) + rows * (self._rows.itemsize + self._sizes.itemsize)


def blank_row(inputs: Tree, state: Tree, action: np.ndarray, extra: Tree = None) -> dict[str, Tree]:
    """`link` is how many ids further on the next row is, or 0 if there is none yet. `error` sets the priority."""
    flags = {name: np.zeros((), bool) for name in ("terminated", "truncated", "first", "is_step", "has_state")}
    numbers = {"reward": np.zeros((), np.float32), "error": np.zeros((), np.float32), "link": np.zeros((), np.int64)}
    central = {name: column for name, column in inputs["obs"].items() if name.startswith(CENTRAL)}
    if central:
        own = {name: column for name, column in inputs["obs"].items() if name not in central}
        inputs = inputs | {"obs": own, "central_row": np.zeros((), np.int64)}
    row = {"inputs": inputs, "state": state, "central": central, "action": action, **flags, **numbers}
    if extra:
        row["extra"] = extra
    return row


def compressible(row: Tree) -> list[np.ndarray]:
    return [array for array in (row["inputs"]["obs"] | row["central"]).values() if array.nbytes >= WORTH_COMPRESSING]


def rows_of(fragment: Fragment, blank: Tree, *, final_observations: bool = False) -> tuple[dict[str, Tree], np.ndarray]:
    """The fragment's rows, lane after lane and linked within each, and the lane of each."""
    lane, time = np.nonzero(fragment.steps["valid"].T)
    steps = tree.select(fragment.steps, (time, lane))
    has_final = np.where(steps["terminated"], final_observations, steps["truncated"])
    places = np.arange(len(lane)) + has_final.cumsum() - has_final
    lanes = np.repeat(lane, 1 + has_final)

    rows = tree.apply(lambda x: np.zeros((len(lanes), *x.shape), x.dtype), blank | _TABLES)
    rows["central"] = fragment.central
    has_memory = bool(tree.leaves(blank["state"]))
    starts = steps["state_row"] != NO_ROW if has_memory else np.ones(len(lane), bool)
    steps |= {"is_step": True, "has_state": starts}
    tree.assign({key: rows[key] for key in _STEP if key in rows}, places, steps)
    rows["state"] = tree.select(fragment.states, steps["state_row"][starts])
    if has_final.any():
        finals = tree.select(fragment.successors, steps["successor_row"][has_final])
        if MASK in finals["inputs"]["obs"]:  # a final observation may allow nothing, and still has a value
            mask = finals["inputs"]["obs"][MASK]
            mask |= ~mask.any(1, keepdims=True)
        finals["has_state"] = starts[has_final]
        tree.assign({key: rows[key] for key in ("inputs", "has_state")}, places[has_final] + 1, finals)
        states = concatenate([rows["state"], tree.select(finals["state"], finals["has_state"])])
        owners = np.concatenate([places[starts], places[has_final & starts] + 1])
        rows["state"] = tree.select(states, owners.argsort())
    rows["link"][:-1] = lanes[1:] == lanes[:-1]
    return rows, lanes


def some_rows(rows: dict[str, np.ndarray], places: np.ndarray) -> dict[str, np.ndarray]:
    """The rows at these ascending places, of rows that are given by path."""
    flags = rows["has_state"]
    states = (flags.cumsum() - 1)[places[flags[places]]]
    chosen = {"state": states, "central": slice(None)}
    return {path: column[chosen.get(path.partition("/")[0], places)] for path, column in rows.items()}


class Ring:
    def __init__(self, capacity: int, blank: Tree, *, compress: bool, sparse_states: bool) -> None:
        packed = {id(example) for example in blank["central"].values()}
        if sparse_states:
            packed |= {id(example) for example in tree.leaves(blank["state"])}
        compressed = {id(example) for example in compressible(blank)} if compress else set()

        def column_for(example: np.ndarray) -> Column:
            if id(example) in compressed:
                return PackedColumn(capacity, example, compress=True)
            if id(example) in packed:
                return PackedColumn(capacity, example)
            return Column(capacity, example)

        self.capacity = capacity
        self.columns = tree.apply(column_for, blank)
        # It holds the ids from `oldest` up to `end`.
        self.oldest = 0
        self.end = 0

    @property
    def size(self) -> int:
        return self.end - self.oldest

    @property
    def bytes(self) -> int:
        return sum(column.bytes_in(self.size) for column in tree.leaves(self.columns))

    def append(self, rows: Tree) -> np.ndarray:
        """Returns the rows' ids. An interruption leaves only whole rows between `oldest` and `end`."""
        ids = self.end + np.arange(len(rows["link"]))
        end = self.end + len(ids)
        oldest = max(self.oldest, end - self.capacity)
        self.oldest = min(oldest, self.end)
        kept = slice(-self.capacity, None)
        slots = ids[kept] % self.capacity

        def put_states(column: Column, states: np.ndarray) -> None:
            owners = slots[rows["has_state"][kept]]
            column.clear(slots)
            column.put(owners, states[len(states) - len(owners) :])

        tree.apply(lambda column, values: column.put(slots, values[kept]), self.columns | _TABLES, rows)
        tree.apply(put_states, self.columns["state"], rows["state"])
        if self.columns["central"]:
            used, shared = np.unique(rows["inputs"]["central_row"][kept], return_inverse=True)
            self.columns["inputs"]["central_row"].put(slots, self.end + shared)  # the same only where rows share
            for name, column in self.columns["central"].items():
                column.share(slots, rows["central"][name][used], shared)
        self.oldest, self.end = oldest, end  # in one statement, so that no interruption comes between them
        return ids

    def get(self, name: str, ids: np.ndarray) -> Tree:
        slots = ids % self.capacity
        return tree.apply(lambda column: column.take(slots), self.columns[name])

    def inputs(self, ids: np.ndarray) -> Tree:
        """These rows' inputs, as a module reads them."""
        inputs = self.get("inputs", ids)
        if inputs.pop("central_row", None) is not None:
            inputs["obs"] |= self.get("central", ids)
        return inputs

    def rows(self, ids: np.ndarray) -> Tree:
        """These rows, as `append` takes them."""
        rows = {name: self.get(name, ids) for name in self.columns if name not in _TABLES}
        if self.columns["central"]:
            _, firsts, shared = np.unique(rows["inputs"]["central_row"], return_index=True, return_inverse=True)
            rows["inputs"]["central_row"] = shared
            rows["central"] = self.get("central", ids[firsts])
        return rows | {"state": self.get("state", ids[rows["has_state"]])}

    def put(self, name: str, ids: np.ndarray, values: np.ndarray) -> None:
        self.columns[name].put(ids % self.capacity, values)

    def follow(self, ids: np.ndarray, length: int) -> np.ndarray:
        """`[length, n]`: each of these rows and those after it in its lane. Where a lane runs out, its last repeats."""
        path = np.empty((length, len(ids)), np.int64)
        path[0] = ids
        for t in range(1, length):
            path[t] = path[t - 1] + self.get("link", path[t - 1])
        return path
