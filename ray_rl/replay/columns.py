"""How one column of the replay is stored: as a plain array, or compressed a row at a time."""

import sys

import lz4.block
import numpy as np

WORTH_COMPRESSING = 128  # bytes in a row
_OVERHEAD = sys.getsizeof(b"")


class Column:
    def __init__(self, capacity: int, example: np.ndarray) -> None:
        """`example` is one row."""
        self._rows = np.zeros((capacity, *example.shape), example.dtype)

    def put(self, slots: np.ndarray, values: np.ndarray) -> None:
        self._rows[slots] = values

    def take(self, slots: np.ndarray) -> np.ndarray:
        return self._rows.take(slots, 0)

    def bytes_in(self, rows: int) -> int:
        """The bytes that it holds when its first `rows` are filled."""
        return self._rows[:rows].nbytes


class CompressedColumn(Column):
    def __init__(self, capacity: int, example: np.ndarray) -> None:
        self._rows = np.full(capacity, b"", object)
        self._example, self._bytes = example, 0

    def put(self, slots: np.ndarray, values: np.ndarray) -> None:
        for slot, row in zip(slots.tolist(), np.ascontiguousarray(values, self._example.dtype), strict=True):
            packed = lz4.block.compress(row, store_size=False)
            self._bytes += len(packed) - len(self._rows[slot])
            self._rows[slot] = packed

    def take(self, slots: np.ndarray) -> np.ndarray:
        size = self._example.nbytes
        data = bytearray().join([lz4.block.decompress(packed, size) for packed in self._rows[slots.ravel()]])
        return np.frombuffer(data, self._example.dtype).reshape(*slots.shape, *self._example.shape)

    def bytes_in(self, rows: int) -> int:
        return self._bytes + rows * (_OVERHEAD + self._rows.itemsize)
