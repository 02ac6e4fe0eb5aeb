"""YAML, JSON and TOML as people save them: their values, the line of each key, and the line and cause of a mistake."""

import json
import re
import tomllib
from collections import Counter
from contextlib import suppress
from typing import Any

import yaml

from ray_rl.config import limits

DECIMAL_COMMA = "a number has a comma in it; write 0.001, or 100_000"
_TOO_DEEP = f"it is nested more than {limits.FILE_DEPTH} deep"
_LINES_DEPTH = 4  # an experiment's name, its config, a section and a setting
_TOML_TEXT = re.compile(r'''(?s:("""|\'\'\').*?(?:\1|\Z))|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#.*''')  # and comments
_BAD_SPACES = {
    " *\xa0|[^#:=]*[:=]\xa0": "a no-break space (U+00A0) stands where a plain space should",
    r" *\w+:\S+$": "a space is missing after the colon",
}
_NUMBER_WITH_COMMA = re.compile(r"(?:[:=]\s*[-+]?\d+,\d|\d,0\d)")


class Mistake(ValueError):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class _Loader(yaml.SafeLoader):
    """Safe YAML that keeps to the limits, refuses a repeated key, and reads `1e-4` and `010` as YAML 1.2 does."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._text, self._depth = text, 0
        # With aliases expanded: the values and characters so far, and each finished node's share of them and depth.
        self._values = self._characters = 0
        self._extents: dict[int, tuple[int, int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        line, is_alias = self.peek_event().start_mark.line + 1, self.check_event(yaml.AliasEvent)
        if self._depth > limits.FILE_DEPTH:
            raise Mistake(_TOO_DEEP, line)
        values, characters = self._values, self._characters
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            depth = self._inspect(node, in_flow=bool(parent and parent.flow_style))
            self._count(1, len(node.value) * isinstance(node, yaml.ScalarNode), line)
            self._extents[id(node)] = self._values - values, self._characters - characters, depth
        elif id(node) in self._extents:
            self._count(*self._extents[id(node)][:2], line)
        else:
            raise Mistake("an alias is inside what it stands for", line)
        return node

    def _count(self, values: int, characters: int, line: int) -> None:
        self._values, self._characters = self._values + values, self._characters + characters
        if self._values > limits.FILE_VALUES or self._characters > limits.FILE_BYTES:
            most = f"{limits.FILE_VALUES:,} values or {limits.FILE_BYTES >> 20} MB"
            raise Mistake(f"it holds more than {most}, once aliases are expanded", line)

    def _inspect(self, node: Any, *, in_flow: bool) -> int:
        """Gives its depth."""
        line, children = node.start_mark.line + 1, node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children, seen = [child for pair in node.value for child in pair], set()
            for key, value in (pair for pair in node.value if isinstance(pair[0], yaml.ScalarNode)):
                if key.value in seen:
                    raise Mistake(f"{key.value!r} is given twice", key.start_mark.line + 1)
                if key.value.isdigit() and value.value == "" and self._follows_a_digit(key):
                    raise Mistake(DECIMAL_COMMA, key.start_mark.line + 1)
                if key.value == "run_dir" and value.tag.endswith((":int", ":float", ":timestamp")):
                    value.tag = "tag:yaml.org,2002:str"
                seen.add(key.value)
        elif in_flow and not children and re.match(r"0\d", str(node.value)) and self._follows_a_digit(node):
            raise Mistake(DECIMAL_COMMA, line)
        depth = max((1 + self._extents[id(child)][2] for child in children), default=0)
        if depth > limits.FILE_DEPTH:
            raise Mistake(_TOO_DEEP, line)
        return depth

    def construct_integer(self, node: Any) -> int:
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)

    def _follows_a_digit(self, node: Any) -> bool:
        at = node.start_mark.index
        return bool(re.fullmatch(r"\d,", self._text[max(at - 2, 0) : at]))


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with any line ends."""
    encoding = json.detect_encoding(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Mistake("this is not UTF-8 text; save the file as UTF-8", line) from None


def parse(text: str, kind: str) -> Any:
    """`kind` is "yaml", "json" or "toml"."""
    try:
        values = {"yaml": _parse_yaml, "json": _parse_json, "toml": _parse_toml}[kind](text)
    except RecursionError:
        raise Mistake(_TOO_DEEP) from None
    except Mistake:
        raise
    except (ValueError, OverflowError, yaml.YAMLError) as error:
        raise Mistake(str(error)) from None
    if limits.deeper_than(limits.FILE_DEPTH, values):
        raise Mistake(_TOO_DEEP)
    return values


def lines(text: str, kind: str) -> dict[tuple[str, ...], int]:
    """The line of each key near the top, by its path."""
    if kind != "toml":
        with suppress(Mistake, yaml.YAMLError):  # JSON is nearly always YAML too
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
            raise Mistake("YAML takes spaces, not tabs", line) from None
        context = error.context and error.context + f" (line {began})" * (began not in (None, line))
        cause = ", ".join(filter(None, (context, error.problem)))
        raise _bad_space(text, began, line) or Mistake(cause, line) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(f"the character U+{error.character:04X} is not allowed", line) from None


def _parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            with suppress(yaml.YAMLError):
                yaml.compose(text.replace("\t", " "), _Loader)  # which knows the line
            raise Mistake(f"{repeated[0]!r} is given twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise _syntax_mistake(text, error.msg, error.lineno) from None


def _parse_toml(text: str) -> Any:
    # The parser's time and memory grow with the square of a dotted key's length, so those are looked at first.
    for number, bare in enumerate(_TOML_TEXT.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n"), 1):
        if any(part.count(".") > limits.FILE_DEPTH for part in re.split("[,=]", bare)):
            raise Mistake(_TOO_DEEP, number)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, where = str(error).partition(" (at ")
        line = int(found[1]) if (found := re.match(r"line (\d+)", where)) else text.rstrip().count("\n") + 1
        if cause.startswith("Cannot overwrite"):
            key = text.split("\n")[line - 1].partition("=")[0].strip()
            raise Mistake(f"{key!r} is given twice", line) from None
        raise _syntax_mistake(text, cause, line) from None


def _syntax_mistake(text: str, cause: str, line: int) -> Mistake:
    has_comma = _NUMBER_WITH_COMMA.search(text.split("\n")[line - 1])
    return _bad_space(text, line) or Mistake(DECIMAL_COMMA if has_comma else cause[:1].lower() + cause[1:], line)


def _bad_space(text: str, *suspects: int | None) -> Mistake | None:
    """The parser may notice one only on the next line."""
    numbered = list(enumerate(text.split("\n"), 1))
    for line in filter(None, suspects):
        for number, written in numbered[max(line - 2, 0) : line]:
            for pattern, cause in _BAD_SPACES.items():
                if re.match(pattern, written):
                    return Mistake(cause, number)
    return None


def _node_lines(node: Any, path: tuple[str, ...]) -> dict[tuple[str, ...], int]:
    found = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) and len(path) < _LINES_DEPTH else ():
        found[*path, str(key.value)] = key.start_mark.line + 1
        found |= _node_lines(value, (*path, str(key.value)))
    return found
