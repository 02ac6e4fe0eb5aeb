"""The replay's storage: a ring of rows, each linked to the one that follows it in its lane.

A row is a step, or the final observation of a truncated episode. So every observation is stored once, and a step's
successor is always the row that it links to. A row's *id* counts the rows before it, and its *slot* is its id modulo
the capacity. Links lead only to younger rows, so they never lead to one that has been overwritten.
"""

import numpy as np

from ray_rl.core import Fragment, Tree, tree
from ray_rl.modules.masks import MASK
from ray_rl.replay.columns import WORTH_COMPRESSING, Column, CompressedColumn

_STEP = ("inputs", "action", "reward", "terminated", "truncated", "first")


def blank_row(inputs: Tree, state: Tree, action: np.ndarray) -> dict[str, Tree]:
    """`link` is how many ids further on the next row is, or 0 if there is none yet. `error` sets the priority."""
    flags = {name: np.zeros((), bool) for name in ("terminated", "truncated", "first", "is_step")}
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

    rows = tree.apply(lambda x: np.zeros((len(lanes), *x.shape), x.dtype), blank)
    steps |= {"state": tree.select(fragment.states, steps["state_row"]), "is_step": True}
    tree.assign({key: rows[key] for key in (*_STEP, "state", "is_step")}, places, steps)
    if has_final.any():
        finals = tree.select(fragment.successors, steps["successor_row"][has_final])
        if MASK in finals["inputs"]["obs"]:  # a final observation may allow nothing, and still has a value
            mask = finals["inputs"]["obs"][MASK]
            mask |= ~mask.any(1, keepdims=True)
        tree.assign({key: rows[key] for key in finals}, places[has_final] + 1, finals)
    rows["link"][:-1] = lanes[1:] == lanes[:-1]
    return rows, lanes


class Ring:
    def __init__(self, capacity: int, blank: Tree, *, compress: bool) -> None:
        packed = {id(array) for array in compressible(blank)} if compress else set()
        self.capacity = capacity
        self.columns = tree.apply(lambda x: (CompressedColumn if id(x) in packed else Column)(capacity, x), blank)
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
        tree.apply(lambda column, values: column.put(slots, values[kept]), self.columns, rows)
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
