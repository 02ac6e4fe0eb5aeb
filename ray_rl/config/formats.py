"""Parses YAML, JSON and TOML text, finds the line of each key, and gives errors a line and a cause."""

import json
import re
import tomllib
from collections import Counter
from contextlib import suppress
from typing import Any

import yaml

from ray_rl.config import limits
from ray_rl.config.options import FalseWord
from ray_rl.config.values import THOUSANDS
from ray_rl.core import tree

DECIMAL_COMMA = "a number has a comma in it; write 0.001, or 100_000"
_TOO_DEEP = f"it is nested more than {limits.FILE_DEPTH} deep"
_TOO_LARGE = f"it holds more than {limits.FILE_VALUES:,} values or {limits.FILE_BYTES >> 20} MB"
_LINES_DEPTH = 4  # Lines are found for keys this deep: an experiment's name, its config, a section and a setting.
_TOML_STRING_OR_COMMENT = re.compile(r'''(?s:("""|\'\'\').*?(?:\1|\Z))|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#.*''')
_JSON_SLIPS = {
    ("//", "/*", "#"): "JSON allows no comments. Remove it, or use YAML",
    ("'", "\u201c", "\u201d"): "JSON needs plain double quotes",
    ("True", "False", "None"): "JSON spells these true, false and null",
}
_SPACE_ERRORS = {
    " *\xa0|[^#:=]*[:=]\xa0": "a no-break space (U+00A0) stands where a plain space should",
    r" *\w+:\S+$": "a space is missing after the colon",
}


class FormatError(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class Ambiguous(str):
    """Unquoted text that the format reads as another `value`: `NO` as false, `12:30` as 750, `100.000` as 100."""

    value: Any

    @classmethod
    def of(cls, text: str, value: Any) -> "Ambiguous":
        ambiguous = cls(text)
        ambiguous.value = value
        return ambiguous


def _float(text: str) -> Any:
    return Ambiguous.of(text, float(text)) if THOUSANDS.fullmatch(text) else float(text)


class _Loader(yaml.SafeLoader):
    """PyYAML's safe loader. It checks each node as it is read, so a huge file is refused before it is read in full."""

    _depth = _values = _characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        # An alias counts as the node that it refers to. Any other node's children are counted when they are read.
        target = self.anchors.get(event.anchor) if isinstance(event, yaml.AliasEvent) else None
        if target and target.end_mark is None:
            raise FormatError("an alias is inside what it stands for", event.start_mark.line + 1)
        self._count(getattr(target or event, "value", ""), self._depth, event.start_mark.line + 1)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not target and isinstance(node, yaml.MappingNode):
            _check_keys(node)
        elif not target and parent and parent.flow_style and re.match(r"0\d", getattr(event, "value", "")):
            _refuse_decimal_comma(node)  # `[0,001]` would be read as two numbers.
        return node

    def _count(self, content: str | list[Any], depth: int, line: int) -> None:
        """Check the limits after one more node, whose content is text, a list of nodes or a list of pairs of nodes."""
        self._values += 1
        self._characters += len(content) if isinstance(content, str) else 0
        if depth > limits.FILE_DEPTH:
            raise FormatError(_TOO_DEEP, line)
        if self._values > limits.FILE_VALUES or self._characters > limits.FILE_BYTES:
            raise FormatError(f"{_TOO_LARGE}, once aliases are expanded", line)
        for child in tree.leaves(tuple(content)) if isinstance(content, list) else ():
            self._count(child.value, depth + 1, line)

    def construct_plain(self, node: Any) -> Any:
        """A number, a boolean or a date."""
        kind, text = node.tag.rpartition(":")[2], node.value
        if kind == "int" and re.fullmatch(r"[-+]?\d+", text):
            return int(text)
        value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        word = kind == "bool" and text.lower() not in ("true", "false")
        doubtful = word or kind == "timestamp" or ":" in text or THOUSANDS.fullmatch(text)
        return Ambiguous.of(text, value) if doubtful else value


# PyYAML follows YAML 1.1, in which `010` is octal and `1e-4` is text. Read both as decimal numbers.
for _kind in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_plain)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


class _Dumper(yaml.SafeDumper):
    """Writes what `_Loader` reads back as the same values, with short lists on one line."""

    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_items(self, items: Any) -> Any:
        plain = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=plain)


for _type in (list, tuple):
    _Dumper.add_representer(_type, _Dumper.represent_items)
_Dumper.add_representer(FalseWord, lambda dumper, word: dumper.represent_scalar("tag:yaml.org,2002:bool", str(word)))


def as_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _check_keys(mapping: yaml.MappingNode) -> None:
    """Refuse a repeated key, and keep a `run_dir` that looks like a number or a date as text."""
    seen = set()
    for key, value in (pair for pair in mapping.value if isinstance(pair[0], yaml.ScalarNode)):
        if key.value in seen:
            raise FormatError(f"{key.value!r} is given twice", key.start_mark.line + 1)
        seen.add(key.value)
        if key.value.isdigit() and value.value == "":
            _refuse_decimal_comma(key)  # `{a: 1,5}` would be read as the keys `a` and `5`.
        if key.value == "run_dir" and value.tag.endswith((":int", ":float", ":timestamp")):
            value.tag = "tag:yaml.org,2002:str"


def _refuse_decimal_comma(node: Any) -> None:
    mark = node.start_mark
    if re.fullmatch(r"\d,", mark.buffer[max(mark.pointer - 2, 0) : mark.pointer]):
        raise FormatError(DECIMAL_COMMA, mark.line + 1)


def parse(text: str, kind: str) -> Any:
    """The values in `text`. `kind` is "yaml", "json" or "toml". The caller settles those that are `Ambiguous`."""
    try:
        values = {"yaml": _parse_yaml, "json": _parse_json, "toml": _parse_toml}[kind](text)
    except RecursionError:
        raise FormatError(_TOO_DEEP) from None
    except (ValueError, OverflowError, yaml.YAMLError) as error:
        raise FormatError(str(error)) from None
    if limits.deeper_than(limits.FILE_DEPTH, values):
        raise FormatError(_TOO_DEEP)
    return values


def lines(text: str, kind: str) -> dict[tuple[str, ...], int]:
    """The line number of each key, by the key's path. JSON is read as YAML, whose parser records lines."""
    if kind != "toml":
        with suppress(FormatError, yaml.YAMLError):
            return _node_lines(yaml.compose(text.replace("\t", " "), _Loader), ())
        return {}
    found = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"""\s*(\[?)([\w\-./ "']+)[\]=]""", line):
            path = tuple(name.strip(" \"'") for name in match[2].split("."))
            table, path = (path, path) if match[1] else (table, table + path)
            found[path] = number
    return found


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line, began = (mark.line + 1 if mark else None for mark in (error.problem_mark, error.context_mark))
        if "'\\t'" in str(error.problem):
            raise FormatError("YAML takes spaces, not tabs", line) from None
        context = error.context and error.context + f" (line {began})" * (began not in (None, line))
        cause = ", ".join(filter(None, (context, error.problem)))
        raise _space_error(text, began, line) or FormatError(cause, line) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FormatError(f"the character U+{error.character:04X} is not allowed", line) from None


def _parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            with suppress(yaml.YAMLError):
                yaml.compose(text.replace("\t", " "), _Loader)  # This raises the same error, with its line.
            raise FormatError(f"{repeated[0]!r} is given twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique, parse_float=_float)
    except json.JSONDecodeError as error:
        raise _json_slip(text, error) or _syntax_error(text, error.msg, error.lineno) from None


def _json_slip(text: str, error: json.JSONDecodeError) -> FormatError | None:
    """What people write in JSON that only other formats allow."""
    before, after = text[: error.pos].rstrip(), text[error.pos :]
    if not text.strip():
        return FormatError("the file is empty")
    if re.match(r",\s*[]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        return FormatError("JSON allows no comma after the last item", before.count("\n") + 1)
    return next(
        (FormatError(cause, error.lineno) for start, cause in _JSON_SLIPS.items() if after.startswith(start)), None
    )


def _parse_toml(text: str) -> Any:
    # tomllib's time and memory grow with the square of a dotted key's length, so check the depth of keys first.
    without_strings = _TOML_STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    for number, bare in enumerate(without_strings.split("\n"), 1):
        if any(part.count(".") > limits.FILE_DEPTH for part in re.split("[,=]", bare)):
            raise FormatError(_TOO_DEEP, number)
    try:
        return tomllib.loads(text, parse_float=_float)
    except tomllib.TOMLDecodeError as error:
        cause, _, where = str(error).partition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", where)) else text.rstrip().count("\n") + 1
        if cause.startswith("Cannot overwrite"):
            key = text.split("\n")[line - 1].partition("=")[0].strip()
            raise FormatError(f"{key!r} is given twice", line) from None
        raise _syntax_error(text, cause, line) from None


def _syntax_error(text: str, cause: str, line: int) -> FormatError:
    has_comma = re.search(r"[:=]\s*[-+]?\d+,\d|\d,0\d", text.split("\n")[line - 1])
    return _space_error(text, line) or FormatError(DECIMAL_COMMA if has_comma else cause[:1].lower() + cause[1:], line)


def _space_error(text: str, *suspects: int | None) -> FormatError | None:
    """A wrong or missing space on a suspect line or the one before it, since a parser may fail one line late."""
    numbered = list(enumerate(text.split("\n"), 1))
    for line in filter(None, suspects):
        for number, written in numbered[max(line - 2, 0) : line]:
            for pattern, cause in _SPACE_ERRORS.items():
                if re.match(pattern, written):
                    return FormatError(cause, number)
    return None


def _node_lines(node: Any, path: tuple[str, ...]) -> dict[tuple[str, ...], int]:
    found = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) and len(path) < _LINES_DEPTH else ():
        found[*path, str(key.value)] = key.start_mark.line + 1
        found |= _node_lines(value, (*path, str(key.value)))
    return found
