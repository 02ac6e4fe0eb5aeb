"""Dates and times that are written as text."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

_ADVICE = ". Write times as 2031-12-25 or 2031-12-25 18:30:00, all with a zone or none"
_ISO = "ISO8601"


class WrongDate(Exception):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index
        self.problem = problem


class DateReader:
    """For one column of one file. It keeps the formats that fit every cell so far."""

    def __init__(self) -> None:
        self._formats: list[str] = []

    def read(self, text: Any) -> Any:
        filled = text.is_valid().to_numpy(zero_copy_only=False)
        self._formats = self._formats or _formats_of(text[int(filled.argmax())].as_py())
        has_zone = pc.match_substring_regex(text, r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$")
        if 0 < has_zone.true_count < filled.sum():
            raise WrongDate(pc.index(has_zone, False).as_py(), _ADVICE)
        if self._formats == [_ISO]:
            with suppress(pa.ArrowInvalid):  # Arrow is many times as fast, but does not say which cell is wrong
                return text.cast(pa.timestamp("us", "UTC" if has_zone.true_count else None))

        cells = text.to_pandas()
        readings = {form: pd.to_datetime(cells, format=form, errors="coerce", utc=True) for form in self._formats}
        unread = {form: np.flatnonzero(times.isna() & filled) for form, times in readings.items()}
        self._formats = [form for form in readings if not len(unread[form])]
        if not self._formats:
            raise WrongDate(max(each[0] for each in unread.values()), _ADVICE)
        times = readings[self._formats[0]]
        differs = np.flatnonzero((times != readings[self._formats[-1]]) & filled)
        if len(differs):
            raise WrongDate(differs[0], f", in which either number could be the month{_ADVICE}")
        return pa.array(times)


def _formats_of(cell: str) -> list[str]:
    """A date with points has its day first, and one that begins with its year has its day last."""
    if re.match(r"\d{4}-", cell):
        return [_ISO]
    cell = re.sub(r"(?i)\d+((:\d\d)+ ?)[AP]M", r"09\1AM", cell)  # pandas knows only a morning's hours by sight
    orders = [False, True]
    if re.match(r"\d{4}", cell):
        orders = [False]
    elif re.match(r"\d+\.", cell):
        orders = [True]
    with warnings.catch_warnings(action="ignore"):  # that the cell does not allow the order
        formats = [guess_datetime_format(cell, dayfirst=day_first) for day_first in orders]
    return list(dict.fromkeys(filter(None, formats))) or [_ISO]
