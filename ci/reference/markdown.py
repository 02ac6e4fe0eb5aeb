"""Pieces of Markdown. A page is a series of blocks, which blank lines separate."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

Blocks = Iterator[str]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(headings), "|" + "---|" * len(headings)]
    return "\n".join([*lines, *map(_row, rows)])


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def shown(value: object) -> str:
    """A value as a settings file would have it."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"`{text}`"


def from_docstring(text: str) -> str:
    """Links in docstrings are relative to docs/, which is the folder above these pages."""
    return re.sub(r"\]\((?!http|#)", "](../", text)


def _row(cells: Sequence[str]) -> str:
    one_line = [" ".join(cell.split()).replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(one_line)} |"
