"""A table's rows as NumPy records, whatever kind of file they are from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from ray_rl.storage.datasets.tables.files import TableFile

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the golden ratio's fraction of 2**64

EPISODE = np.dtype(
    [
        ("key", np.uint64),  # its place in [0, 2**64) decides whether it is held out
        ("start", np.int64),  # its first row
        ("steps", np.int64),
        ("has_final", bool),  # the row after its steps has its final observation
        ("terminated", bool),
        ("from_start", bool),
    ]
)


def row_type(observation: int, action: int, **more: Any) -> np.dtype[Any]:
    """For members with so many entries. Rows that may be of one episode have one `key`. What is not known is NaN."""
    fields = {
        "key": np.uint64,
        "step": np.float64,
        "observation": (np.float32, (observation,)),
        "action": (np.float64, (action,)),
        "reward": np.float64,
        "terminated": bool,
        "truncated": bool,
        "file": np.int32,
        "row": np.int64,
    }
    return np.dtype(list((fields | more).items()))


def taken(rows: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`rows[index]`, but copied whole, which is several times as fast as a field at a time."""
    return rows.view((np.void, rows.itemsize)).take(index).view(rows.dtype)


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([part.view((np.void, part.itemsize)) for part in parts]).view(parts[0].dtype)


def keys_of(labels: Any) -> np.ndarray:
    """A key for each of Arrow's whole numbers or texts. A number has the same key in either form.

    Multiples of the golden ratio fall evenly, so even a few numbered episodes have close to their share held out.
    Episode 2 is at 0, and so is the first to be.
    """
    if pa.types.is_integer(labels.type):
        return (labels.to_numpy().astype(np.uint64) - np.uint64(2)) * _GOLDEN
    encoded = pc.dictionary_encode(labels)
    texts = encoded.dictionary
    is_number = pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,17})$").to_numpy(zero_copy_only=False)
    keys = np.empty(len(texts), np.uint64)
    keys[is_number] = keys_of(texts.filter(is_number).cast(pa.int64()))
    keys[~is_number] = hash_array(texts.filter(~is_number).to_numpy(zero_copy_only=False), categorize=False)
    return keys[encoded.indices.to_numpy()]


def after(flags: np.ndarray) -> np.ndarray:
    """Whether the row before each has the flag."""
    return np.r_[False, flags[:-1]]


class Arranged(NamedTuple):
    rows: np.ndarray  # each episode's, in order
    episodes: np.ndarray  # of `EPISODE`


class RowSource(ABC):
    """Its rows are all read before any is arranged, and its spaces and notes are asked for after that."""

    files: Sequence[TableFile]

    @abstractmethod
    def rows(self) -> Iterator[np.ndarray]:
        """A batch at a time, in the order of the files."""

    @abstractmethod
    def arranged(self, rows: np.ndarray) -> Arranged:
        """The episodes in some rows, which are all that have their keys."""

    @abstractmethod
    def check(self, steps: int) -> None:
        """Raise if the episodes, which have so many steps in all, cannot be learned from."""

    @abstractmethod
    def spaces(self) -> tuple[Any, Any]: ...

    @abstractmethod
    def notes(self) -> Iterator[str]: ...

    def place(self, row: Any) -> str:
        return self.files[row["file"]].place(row["row"])
