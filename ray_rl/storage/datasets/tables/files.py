"""Finding the files that `input` names, and reading Parquet ones."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from ray_rl.config.secrets import hide
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.storage.paths import AnyPath, RemotePath, files_in, path_to_read

_PARQUET = (".parquet", ".pq")
_TABLE = re.compile(r"\.(parquet|pq|(csv|tsv)(\.(gz|bz2|zst))?)$", re.IGNORECASE)
_OTHER = (".json", ".jsonl", ".zip", ".hdf5", ".h5", ".npz", ".pkl")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_HIDDEN = (".", "_", "~$")  # what writers, Spark and Excel keep beside the data
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 1 << 16
_CONVERT = "If it is no CSV or Parquet table, see 'Data in another format' in docs/offline.md"


class Batch(NamedTuple):
    columns: dict[str, Any]  # Arrow's arrays
    rows: np.ndarray  # their numbers in the file, as a spreadsheet shows them


@dataclass(frozen=True)
class TableFile:
    name: str  # for messages
    fs: Any
    path: str
    partition: dict[str, str]  # the columns that its folders stand for, as in `day=3/part.parquet`

    @property
    def is_parquet(self) -> bool:
        return self.path.lower().endswith(_PARQUET)

    def place(self, row: int) -> str:
        return f"{self.name}, row {row}"

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            cause = hide(str(error)).rstrip(".")
            raise ConfigError(f"{self.name} cannot be read: {cause:.300}. {_CONVERT}.", "input") from None


def find_files(name: str) -> tuple[str, list[TableFile]]:
    """A name that is good from any folder, and the tables that it has, in the order of their names."""
    try:
        root = path_to_read(name).resolve()
        if root.is_file():
            return str(root), _single(hide(name), root)
        found = [each for each in files_in(root) if _is_table(each)]
    except (CheckpointError, ConfigError) as error:
        raise ConfigError(str(error), "input") from None
    if isinstance(root, RemotePath) and not found:
        raise ConfigError(f"there are no CSV or Parquet files at {root}.", "input")
    folder = hide(name).partition("?")[0] if isinstance(root, RemotePath) else name
    found.sort(key=_by_numbers)
    return str(root), [_file(posixpath.join(folder, each), root / each, _partition(each)) for each in found]


def _single(name: str, path: AnyPath) -> list[TableFile]:
    if path.name.lower().endswith(_WORKBOOKS):
        raise ConfigError(f"{name} is a workbook. Save its sheet as CSV in UTF-8.", "input")
    if path.name.lower().endswith(_OTHER):
        raise ConfigError(f"{name} cannot be read. {_CONVERT}.", "input")
    return [_file(name, path, {})]


def _file(name: str, path: AnyPath, partition: dict[str, str]) -> TableFile:
    if isinstance(path, Path):
        return TableFile(name, LocalFileSystem(), str(path), partition)
    return TableFile(name, path.fs, path.path, partition)


def _is_table(relative: str) -> bool:
    return bool(_TABLE.search(relative)) and not any(part.startswith(_HIDDEN) for part in relative.split("/"))


def _by_numbers(name: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def _partition(relative: str) -> dict[str, str]:
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    return {unquote(key): unquote(value) for key, value in pairs}


class ParquetReader:
    """A struct's fields are columns, with names like `observation.position`."""

    delimiter = ""

    def __init__(self, file: TableFile) -> None:
        self._file = file
        with file.reading(), file.fs.open_input_file(file.path) as source:
            parquet = pq.ParquetFile(source)
            self._metadata = parquet.metadata
            self.schema = parquet.schema_arrow
        self.names: list[str] = self.schema.names
        if any(map(pa.types.is_struct, self.schema.types)):
            self.names = _flat(self.schema.empty_table()).column_names

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        count = self._metadata.num_rows
        if not count:
            return
        stored = [top for top in self.schema.names if any(name == top or name.startswith(f"{top}.") for name in names)]
        first = 1
        with self._file.reading(), self._file.fs.open_input_file(self._file.path) as source:
            parquet = pq.ParquetFile(source, metadata=self._metadata, buffer_size=_BATCH_BYTES, pre_buffer=False)
            for batch in parquet.iter_batches(self._rows_in_a_batch(), columns=stored, use_threads=False):
                table = _flat(pa.table(batch))
                columns = {name: table[name].chunk(0) for name in names}
                yield Batch(columns, np.arange(first, first + len(table)))
                first += len(table)

    def _rows_in_a_batch(self) -> int:
        """Counted from the values, since a file's own sizes are those of its encoding."""
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        group = next(group for group in groups if group.num_rows)
        values = sum(group.column(place).num_values for place in range(group.num_columns))
        return min(_BATCH_BYTES * group.num_rows // (8 * values) + 1, _BATCH_ROWS)


def _flat(table: Any) -> Any:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table
