"""Records in a temporary file that has no name, so that nothing is left behind however the process ends."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ray_rl.core.errors import ConfigError


class Scratch:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.count = 0
        self._dtype = dtype
        with _reported():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def append(self, rows: np.ndarray) -> None:
        with _reported():
            self._file.write(rows.view(np.uint8).data)
            self._file.flush()
        self.count += len(rows)

    def read(self, start: int, count: int) -> np.ndarray:
        rows = np.empty(count, self._dtype)
        left = rows.view(np.uint8).data
        offset = start * rows.itemsize
        while left:  # one call reads 2 GB at most
            size = os.preadv(self._file.fileno(), [left], offset)
            assert size
            left = left[size:]
            offset += size
        return rows


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"a table's rows are kept in {tempfile.gettempdir()}, which cannot take them: {error}. Set TMPDIR to a "
            "folder with more room.",
            "input",
        ) from None
