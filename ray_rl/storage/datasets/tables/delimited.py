"""Reading a CSV file as text. Its header is the first line that has the columns which are needed."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets.tables.columns import NOT_UTF8
from ray_rl.storage.datasets.tables.files import Batch, TableFile

_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 1 << 20  # and so the longest row
_TITLE_LINES = 100


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int  # up to its end


class CsvReader:
    def __init__(self, file: TableFile, is_header: Callable[[list[str]], bool]) -> None:
        self._file = file
        with file.reading(), file.fs.open_input_stream(file.path) as stream:
            head = stream.read(_BLOCK_BYTES)
        raw = head.splitlines(keepends=True)[: 2 * _TITLE_LINES]
        lines = [line.decode("utf-8-sig", "replace") for line in raw]
        header = _find_header(lines, is_header)
        if header is None:
            raise ConfigError(f"{file.name} is empty.", "input")
        if not is_header(header.names) and "\ufffd" in "".join(lines[: header.lines]):
            raise ConfigError(f"{file.name} {NOT_UTF8}.", "input")
        self.names = header.names
        self.delimiter = header.delimiter
        self._lines_above = header.lines
        self._bytes_above = sum(map(len, raw[: header.lines]))
        self._has_rows = bool(head[self._bytes_above :].strip())
        self._width = _width(header, lines[header.lines :])
        self._skipped: list[int] = []
        self._misfit: Any = None

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        if not self._has_rows:
            return
        with self._file.reading(), self._file.fs.open_input_stream(self._file.path) as stream:
            stream.read(self._bytes_above)
            count = 0
            try:
                for batch in self._open(stream, names):
                    rows = self._numbered(np.arange(count, count + len(batch)))
                    count += len(batch)
                    yield self._without_headers(Batch(dict(zip(names, batch.columns, strict=True)), rows))
            except pa.ArrowInvalid as error:
                self._explain(error)
                raise

    def _open(self, stream: Any, names: Sequence[str]) -> Any:
        """Arrow knows the columns by number, since those that are not read may have any names."""
        used = [str(self.names.index(name)) for name in names]
        read = arrow_csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, column_names=list(map(str, range(self._width)))
        )
        parse = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_misfit,
        )
        convert = arrow_csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used)
        return arrow_csv.open_csv(stream, read, parse, convert)

    def _on_misfit(self, row: Any) -> str:
        text = row.text.strip(f'{self.delimiter}" \t\x1a')
        if not text or text.startswith("#"):
            self._skipped.append(row.number)
            return "skip"
        self._misfit = row
        return "error"

    def _numbered(self, places: np.ndarray) -> np.ndarray:
        """The numbers of the rows that have these places among those that were not skipped."""
        skipped = np.array(self._skipped, int)
        kept_before = skipped - 1 - np.arange(len(skipped))
        return self._lines_above + 1 + places + np.searchsorted(kept_before, places, "right")

    def _without_headers(self, batch: Batch) -> Batch:
        """Files that have been joined have a header each."""
        is_header = np.ones(len(batch.rows), bool)
        for name, column in batch.columns.items():
            is_header &= pc.equal(pc.utf8_trim(column, " \ufeff"), name).to_numpy(zero_copy_only=False)
            if not is_header.any():
                return batch
        return Batch(
            {name: column.filter(~is_header) for name, column in batch.columns.items()}, batch.rows[~is_header]
        )

    def _explain(self, error: Exception) -> None:
        if row := self._misfit:
            problem = f"it has {row.actual_columns} cells, but the other rows have {row.expected_columns}"
            if row.actual_columns > row.expected_columns:
                problem += f". A cell that holds {self.delimiter!r} needs quotes"
            place = self._file.place(self._lines_above + row.number)
            raise ConfigError(f"{place}: {problem}. The row is {row.text[:100]!r}.", "input") from None
        if found := re.search(r"Row #(\d+).*invalid UTF8", str(error)):
            raise ConfigError(f"{self._file.place(self._lines_above + int(found[1]))} {NOT_UTF8}.", "input") from None


def _find_header(lines: list[str], is_header: Callable[[list[str]], bool]) -> _Header | None:
    """If no line will do, it is the first of those with the most names, so that an error can show them."""
    candidates = []
    for start in range(min(len(lines), _TITLE_LINES)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                names = [name.strip() for name in next(reader)]
                header = _Header(names, delimiter, start + reader.line_num)
                if is_header(names):
                    return header
                if any(names):
                    candidates.append(header)
    return max(candidates, key=_count_of_names, default=None)


def _count_of_names(header: _Header) -> int:
    return sum(name[:1].isalpha() for name in header.names)


def _width(header: _Header, lines: list[str]) -> int:
    """The rows may all end with a delimiter that the header lacks, or the other way round."""
    named = max(place for place, name in enumerate(header.names) if name) + 1
    with suppress(csv.Error):
        rows = [cells for cells in islice(csv.reader(lines, delimiter=header.delimiter), _TITLE_LINES) if any(cells)]
        if rows and len(rows[0]) >= named and not any(any(cells[len(header.names) :]) for cells in rows):
            return len(rows[0])
    return len(header.names)
