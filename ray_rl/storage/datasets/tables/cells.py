"""From a batch's cells to numbers, flags, times and words, however people and spreadsheets write them."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_rl.config.spaces import Words
from ray_rl.core.errors import ConfigError
from ray_rl.storage.datasets.tables.dates import DateReader, WrongDate
from ray_rl.storage.datasets.tables.files import Batch

_NO_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
_EMPTY = pa.array(["", *_NO_VALUES])
_SPACES = " \t\r\n\u00a0\u202f\u200b\ufeff"
_TRUE = ("true", "wahr", "vrai", "verdadero")
_FALSE = ("false", "falsch", "faux", "falso")
_YES = (*_TRUE, "yes", "y", "t", "ja", "oui", "x")
_NO = (*_FALSE, "no", "n", "f", "nein", "non", "none")
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$|^[+-]?inf(inity)?$"
_WORD = r"^[^\d\s+\-\x{2212}.,(\['$€£¥]|^[+-]+$|^[+-]\pL"
_NO_WORDS = pa.array([*_TRUE, *_FALSE, "inf", "-inf"])
_TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # its mark may be a decimal one, or part the thousands
_TIME = r"^\d+[-/:]\d|^\d+\.\d+\.\d|\pL{3}.*\d{4}"
_OTHER_MARK = {".": ",", ",": "."}
_SAMPLE = 1000


class Cells:
    """One file's batches, one at a time. It remembers what the file has shown of its decimal marks and dates."""

    def __init__(self, place: Callable[[int], str], delimiter: str) -> None:
        """`place` says where the row with a number is."""
        self._place = place
        self._delimiter = delimiter
        self._marks: dict[str, str] = {}
        self._dates: dict[str, DateReader] = defaultdict(DateReader)
        self._written: dict[str, Any] = {}
        self._columns: dict[str, Any] = {}  # with null for whatever stands for an empty cell
        self.rows = np.zeros(0, int)

    def take(self, batch: Batch, partition: Mapping[str, str]) -> None:
        """Rows that have nothing in them are left out. `partition` has further columns, each with one value."""
        written = {name: _cleaned(column) for name, column in batch.columns.items()}
        columns = {name: _with_nulls(column) for name, column in written.items()}
        self.rows = batch.rows
        if all(column.null_count for column in columns.values()):
            filled = np.any([_as_numpy(column.is_valid()) for column in columns.values()], 0)
            columns = {name: column.filter(filled) for name, column in columns.items()}
            written = {name: column.filter(filled) for name, column in written.items()}
            self.rows = batch.rows[filled]
        for name, value in partition.items():
            columns.setdefault(name, pa.repeat(value, len(self.rows)))
        self._written = columns | written
        self._columns = columns

    def refuse(self, name: str, index: int, problem: str) -> NoReturn:
        value = self._columns[name][int(index)].as_py()
        shown = "empty" if value is None else f"{value!r:.80}"
        if value is None and (written := self._written[name][int(index)].as_py()) in _NO_VALUES:
            shown = f"{written!r}, which counts as empty"
        raise ConfigError(f"{self._place(self.rows[index])}: {name!r} is {shown}{problem}.", "input")

    def require(self, holds: np.ndarray, name: str, problem: str) -> None:
        if not holds.all():
            self.refuse(name, int(holds.argmin()), problem)

    def is_empty(self, name: str) -> bool:
        return self._columns[name].null_count == len(self.rows)

    def keep_words(self, name: str, words: Words) -> None:
        """A cell such as NA is not empty if it is one of these."""
        written = self._written[name]
        if _is_text(written) and (kept := list(filter(words.contains, _NO_VALUES))):
            self._columns[name] = pc.if_else(pc.is_in(written, pa.array(kept)), written, self._columns[name])

    def has_any_of(self, name: str, words: Words) -> bool:
        if _is_list(self._columns[name]):
            return False
        return any(map(words.contains, self._text(name).drop_null().unique().to_pylist()))

    def has_words(self, name: str) -> bool:
        """Most of them must be, so that a slip in a column of numbers is an error."""
        column = self._columns[name]
        if not _is_text(column):
            return False
        text = pc.utf8_lower(column.drop_null())
        return (_matches(text, _WORD) & ~_as_numpy(pc.is_in(text, _NO_WORDS))).mean() > 0.5

    def words(self, name: str, number: Callable[[str], int]) -> np.ndarray:
        """Each word's `number`, or NaN. That function's ValueError says why a word will not do."""
        encoded = pc.dictionary_encode(self._text(name))
        places = _as_numpy(encoded.indices.fill_null(-1))
        found = []
        for place, word in enumerate(encoded.dictionary.to_pylist()):
            try:
                found.append(number(word))
            except ValueError as problem:
                self.refuse(name, int(np.argmax(places == place)), str(problem))
        return np.array([*found, np.nan])[places]

    def numbers(self, name: str) -> np.ndarray:
        """`[rows]`, with NaN for an empty cell."""
        return self._numbers(name, self._columns[name], np.arange(len(self.rows)))

    def arrays(self, name: str, shape: tuple[int, ...] | None) -> np.ndarray:
        """`[rows, *shape]`, from cells that have a number or a list each. If no shape is known, the first one's."""
        column = self._columns[name]
        if _is_text(column) and _as_numpy(pc.starts_with(column.drop_null()[:1], "[")).any():
            column = self._split(name, column)
        owners = np.arange(len(column))
        found: list[int] = []
        while _is_list(column):
            filled = _as_numpy(column.is_valid())
            lengths = _as_numpy(pc.list_value_length(column).fill_null(0))
            found.append(shape[len(found)] if shape and len(found) < len(shape) else int(lengths[filled.argmax()]))
            if (wrong := filled & (lengths != found[-1])).any():
                self.refuse(name, owners[wrong.argmax()], f", but other rows have lists of {found[-1]}")
            owners = np.repeat(owners, lengths)
            column = column.flatten()
        values = self._numbers(name, column, owners)
        if not found and not shape:
            return values
        if shape is not None and tuple(found) != shape and not self.is_empty(name):
            self.refuse(name, owners[0], f", but other rows have the shape {list(shape)}")
        whole = np.full((len(self.rows), *(shape or found)), np.nan)
        if found:
            size = whole[0].size
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            if (short := np.diff(starts, append=len(owners)) != size).any():
                self.refuse(name, owners[starts[short.argmax()]], ", which lacks some of its lists")
            whole[owners[starts]] = values.reshape(len(starts), *whole.shape[1:])
        return whole

    def flags(self, name: str) -> np.ndarray:
        """An empty cell is false."""
        values = self.words(name, _flag) if _is_text(self._columns[name]) else self.numbers(name)
        self.require((values == 0) | (values == 1) | np.isnan(values), name, _NO_FLAG)
        return values == 1

    def times(self, name: str) -> tuple[np.ndarray, bool]:
        """Numbers that put the rows in order, and whether the cells had numbers too."""
        column = self._columns[name]
        if _is_text(column) and _matches(column.drop_null()[:1], _TIME).any():
            column = self._parsed_times(name, column)
        if not pa.types.is_temporal(column.type):
            return self.numbers(name), True
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
        return _as_numpy(ticks.cast(pa.float64(), safe=False)) * _MICROSECONDS[column.type.unit], False

    def labels(self, name: str) -> Any:
        """As whole numbers if they all are, and otherwise as text, in which 7.0 is 7."""
        column = self._columns[name]
        if column.null_count:
            self.require(_as_numpy(column.is_valid()), name, ", so the row belongs to no episode")
        if pa.types.is_integer(column.type):
            return column
        text = self._text(name)
        if pc.all(pc.utf8_is_decimal(text)).as_py():
            return text
        if _is_text(column):
            rounded = _matches(text, r"^\d[.,]\d+E\+\d\d$")
            self.require(~rounded, name, ", which a spreadsheet has rounded. Export the column as text")
        return pc.replace_substring_regex(text, r"^(\d+)[.,]0{1,2}$", r"\1")

    def _text(self, name: str) -> Any:
        try:
            return self._columns[name].cast(pa.string())
        except pa.ArrowException:
            self.refuse(name, 0, ", which is neither a number nor text")

    def _parsed_times(self, name: str, text: Any) -> Any:
        try:
            return self._dates[name].read(text)
        except WrongDate as wrong:
            self.refuse(name, wrong.index, wrong.problem)

    def _split(self, name: str, text: Any) -> Any:
        """Lists as JSON has them, or as NumPy prints them. Any nesting is dropped."""
        is_list = _matches(text, r"(?s)^\[.*\]$") | ~_as_numpy(text.is_valid())
        self.require(is_list, name, ", but other rows have lists")
        self._marks[name] = "."
        return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pc.replace_substring_regex(text, r"[\[\],]", " ")))

    def _numbers(self, name: str, column: Any, owners: np.ndarray) -> np.ndarray:
        """`owners` has the row of each value."""
        if _is_text(column) and pc.all(pc.ends_with(column, "%")).as_py():  # beside 14%, a plain 14 could mean either
            return self._parsed(name, pc.utf8_rtrim(column, f"%{_SPACES}"), owners) / 100
        if _is_text(column):
            return self._parsed(name, column, owners)
        try:
            return _as_numpy(column.cast(pa.float64(), safe=False))
        except pa.ArrowException:
            self.refuse(name, 0, ", which is not a number")

    def _parsed(self, name: str, text: Any, owners: np.ndarray) -> np.ndarray:
        if name not in self._marks and (mark := _decimal_mark(text[:_SAMPLE])):
            self._marks[name] = mark
        if (quick := self._parsed_quickly(name, text)) is not None:
            return quick
        text = _plain_numbers(text)
        two_ways = _matches(text, _TWO_WAYS)
        for mark, other in _OTHER_MARK.items():
            parted = _matches(text, _with_thousands(mark, other)) & ~two_ways
            text = pc.if_else(parted, pc.replace_substring(text, other, ""), text)
        if two_ways.any():
            mark = self._mark_of(name, text.filter(two_ways), owners[two_ways.argmax()])
            text = pc.if_else(two_ways, pc.replace_substring(text, _OTHER_MARK[mark], ""), text)
        text = pc.replace_substring(text, ",", ".")
        wrong = ~_matches(text, _NUMBER) & _as_numpy(text.is_valid())
        if wrong.any():
            self.refuse(name, owners[wrong.argmax()], ", which is not a number")
        return _as_numpy(text.cast(pa.float64()))

    def _parsed_quickly(self, name: str, text: Any) -> np.ndarray | None:
        """None unless the cells have only digits and the column's decimal mark."""
        mark = self._marks.get(name)
        if mark != "." and pc.any(pc.match_substring(text, ".")).as_py():
            return None
        if mark == ",":
            text = pc.replace_substring(text, ",", ".")
        try:
            return _as_numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    def _mark_of(self, name: str, unclear: Any, index: int) -> str:
        """The decimal mark of cells such as 1,234: the column's own, or else the one that the whole file has."""
        if mark := self._marks.get(name) or _decimal_mark(_plain_numbers(self._columns[name])):
            return mark
        shown = {_decimal_mark(_plain_numbers(column)) for column in self._columns.values() if _is_text(column)}
        marks = {mark for mark in (*shown, *self._marks.values()) if mark}
        if len(marks) == 1:
            return marks.pop()
        if not marks and self._delimiter != ";" and not _matches(unclear, ",").any():
            return "."
        digits = re.split("[.,]", unclear[0].as_py())
        meanings = f"{''.join(digits)} or {'.'.join(digits)}0"
        self.refuse(name, index, f", which could mean {meanings}. Write the one that you mean")


_NO_FLAG = ", but should be true or false, or 1 or 0"
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


def _flag(word: str) -> int:
    word = re.sub(r"[.,]0{1,2}$", "", word.lower())
    if word not in (*_YES, *_NO, "0", "1"):
        raise ValueError(_NO_FLAG)
    return int(word == "1" or word in _YES)


def _cleaned(column: Any) -> Any:
    """In Arrow's plainest type, and without spaces around its text."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    return pc.utf8_trim(column, _SPACES) if _is_text(column) else column


def _with_nulls(column: Any) -> Any:
    if _is_text(column):
        empty = pc.is_in(column, _EMPTY)
    elif pa.types.is_floating(column.type):
        empty = pc.is_nan(column)
    else:
        return column
    return pc.if_else(empty, None, column) if empty.true_count else column


def _plain_numbers(text: Any) -> Any:
    """Without what a spreadsheet's formats add to a number, except for points and commas."""
    text = pc.utf8_lower(text)
    for pattern, replacement in (
        (f"^({'|'.join(_TRUE)})$", "1"),
        (f"^({'|'.join(_FALSE)})$", "0"),
        (r"^'|[\s\x{a0}]*[$€£¥][\s\x{a0}]*", ""),
        (r"[\x{2212}\x{2013}]", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (r"^(\d.*)-$", r"-\1"),
        (r"[ '\x{2019}\x{a0}\x{202f}](\d{3})\b", r"\1"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _with_thousands(mark: str, other: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?$"


def _decimal_mark(text: Any) -> str | None:
    """The one that some of these cells must have, unless others must have the other."""
    clear = ~_matches(text, _TWO_WAYS)
    marks = []
    for mark, other in _OTHER_MARK.items():
        if (clear & _matches(text, rf"^[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?$|{_with_thousands(mark, other)}")).any():
            marks.append(mark)
    return marks[0] if len(marks) == 1 else None


def _matches(text: Any, pattern: str) -> np.ndarray:
    return _as_numpy(pc.match_substring_regex(text, pattern).fill_null(False))


def _as_numpy(column: Any) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False)


def _is_text(column: Any) -> bool:
    return pa.types.is_string(column.type)


def _is_list(column: Any) -> bool:
    kind = column.type
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
