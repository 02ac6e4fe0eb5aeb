"""Parses YAML, JSON and TOML text, finds the line of each key, and gives errors a line and a cause."""

import json
import re
import tomllib
from collections import Counter
from contextlib import suppress
from typing import Any

from ray_rl.config import limits, yaml_format
from ray_rl.config.syntax import DECIMAL_COMMA, TOO_DEEP, FormatError, read_float, space_error

_TOML_STRING_OR_COMMENT = re.compile(r'''(?s:("""|\'\'\').*?(?:\1|\Z))|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#.*''')
_JSON_SLIPS = {
    ("//", "/*", "#"): "JSON allows no comments. Remove it, or use YAML",
    ("'", "\u201c", "\u201d"): "JSON needs plain double quotes",
    ("True", "False", "None"): "JSON spells these true, false and null",
}


def parse(text: str, kind: str) -> Any:
    """The values in `text`, whose `kind` is "yaml", "json" or "toml". Some may be `Ambiguous` or `ThreeDecimals`."""
    try:
        values = {"yaml": yaml_format.parse, "json": _parse_json, "toml": _parse_toml}[kind](text)
    except RecursionError:
        raise FormatError(TOO_DEEP) from None
    except (ValueError, OverflowError) as error:
        raise FormatError(str(error)) from None
    if limits.deeper_than(limits.FILE_DEPTH, values):
        raise FormatError(TOO_DEEP)
    return values


def lines(text: str, kind: str) -> dict[tuple[str, ...], int]:
    """The line number of each key, by the key's path. JSON is read as YAML, whose parser records lines."""
    if kind != "toml":
        with suppress(FormatError):
            return yaml_format.lines(text.replace("\t", " "))
        return {}
    found = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"""\s*(\[?)([\w\-./ "']+)[\]=]""", line):
            path = tuple(name.strip(" \"'") for name in match[2].split("."))
            if match[1]:  # a table's heading
                table = path
            else:
                path = table + path
            found[path] = number
    return found


def _parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key, count in counts.items() if count > 1]:
            yaml_format.lines(text.replace("\t", " "))  # This raises the same error, with its line.
            raise FormatError(f"{repeated[0]!r} is given twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique, parse_float=read_float)
    except json.JSONDecodeError as error:
        raise _json_slip(text, error) or _syntax_error(text, error.msg, error.lineno) from None


def _json_slip(text: str, error: json.JSONDecodeError) -> FormatError | None:
    """What people write in JSON that only other formats allow."""
    before = text[: error.pos].rstrip()
    after = text[error.pos :]
    if not text.strip():
        return FormatError("the file is empty")
    if re.match(r",\s*[]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        return FormatError("JSON allows no comma after the last item", before.count("\n") + 1)
    for starts, cause in _JSON_SLIPS.items():
        if after.startswith(starts):
            return FormatError(cause, error.lineno)
    return None


def _parse_toml(text: str) -> Any:
    # tomllib's time and memory grow with the square of a dotted key's length, so check the depth of keys first.
    without_strings = _TOML_STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    for number, bare in enumerate(without_strings.split("\n"), 1):
        if any(part.count(".") > limits.FILE_DEPTH for part in re.split("[,=]", bare)):
            raise FormatError(TOO_DEEP, number)
    try:
        return tomllib.loads(text, parse_float=read_float)
    except tomllib.TOMLDecodeError as error:
        cause, _, where = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", where)
        last_line = text.rstrip().count("\n") + 1
        line = int(found[1]) if found else last_line
        if cause.startswith("Cannot overwrite"):
            key = text.split("\n")[line - 1].partition("=")[0].strip()
            raise FormatError(f"{key!r} is given twice", line) from None
        raise _syntax_error(text, cause, line) from None


def _syntax_error(text: str, cause: str, line: int) -> FormatError:
    has_comma = re.search(r"[:=]\s*[-+]?\d+,\d|\d,0\d", text.split("\n")[line - 1])
    return space_error(text, line) or FormatError(DECIMAL_COMMA if has_comma else cause[:1].lower() + cause[1:], line)
