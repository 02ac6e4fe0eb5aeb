"""A comparison's episodes, or its estimates, as a CSV file."""

import csv
import io
import logging
import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ray_rl.core.errors import ConfigError
from ray_rl.storage.files import write_atomically, writing_output
from ray_rl.storage.paths import path_to_write

logger = logging.getLogger(__name__)

COLUMNS = ("policy", "scenario", "return", "length")  # with which every table begins
_ESTIMATE_COLUMNS = ("policy", "estimated_return", "measured_return", "low", "high")  # or one of estimates
_HEADERS = tuple(",".join(columns).encode() for columns in (COLUMNS, _ESTIMATE_COLUMNS))
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def table_path(given: str | Path) -> Path:
    """Where a table can be written: a new file on this machine, or an earlier table."""
    path = path_to_write(given)
    if not isinstance(path, Path):
        raise ConfigError(f"a table is written to a file on this machine, not to {path}.")
    with writing_output(f"the table {path}"):
        if path.exists() and not _is_table(path):
            raise ConfigError(f"{path} exists and is not a table of episodes, so it is left as it is. Name a new file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_table(given: str | Path, columns: Mapping[str, Sequence[Any]]) -> Path:
    """An earlier table with other rows is kept beside the new one."""
    path = table_path(given)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))
    content = text.getvalue().encode(errors="replace")
    with writing_output(f"the table {path}"):
        if path.exists() and path.read_bytes() not in (content, b""):
            names = (path.with_stem(f"{path.stem}.{number}") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            logger.warning("%s held other episodes, which are kept as %s.", path, kept.name)
        write_atomically(path, content)
    return path


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)):
        return f"'{value}"
    if isinstance(value, float) and math.isnan(value):
        return ""
    return value


def _is_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(max(map(len, _HEADERS)))
    return not start or start.startswith(_HEADERS)
