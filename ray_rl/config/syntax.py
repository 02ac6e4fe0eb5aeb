"""What the readers of YAML, JSON and TOML share: their errors, and values whose meaning depends on their place."""

import re
from dataclasses import dataclass
from typing import Any

from ray_rl.config import limits
from ray_rl.config.values import THOUSANDS

DECIMAL_COMMA = "a number has a comma in it; write 0.001, or 100_000"
MISSING_SPACE = "a space is missing after the colon"
TOO_DEEP = f"it is nested more than {limits.FILE_DEPTH} deep"
_SPACE_ERRORS = {
    " *\xa0|[^#:=]*[:=]\xa0": "a no-break space (U+00A0) stands where a plain space should",
    r" *\w+:\S+$": MISSING_SPACE,
}


class FormatError(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class Ambiguous:
    """Unquoted YAML that may not mean what YAML 1.2 makes of it, such as `no`, `010`, `12:30` or `9,81`."""

    text: str
    value: Any  # as YAML 1.2 reads it
    truth: bool | None  # as YAML 1.1 reads it, if that is a boolean
    line: int

    def __str__(self) -> str:
        return self.text


class ThreeDecimals(str):
    """A number such as `100.000`, as it was typed. It is a float, unless it is given for a count."""


def read_float(text: str) -> float | ThreeDecimals:
    return ThreeDecimals(text) if THOUSANDS.fullmatch(text) else float(text)


def space_error(text: str, *suspects: int | None) -> FormatError | None:
    """A wrong or missing space on a suspect line or the one before it, since a parser may fail one line late."""
    numbered = list(enumerate(text.split("\n"), 1))
    for line in filter(None, suspects):
        for number, written in numbered[max(line - 2, 0) : line]:
            for pattern, cause in _SPACE_ERRORS.items():
                if re.match(pattern, written):
                    return FormatError(cause, number)
    return None
