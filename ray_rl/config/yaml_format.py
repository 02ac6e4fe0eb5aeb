"""Reads and writes YAML 1.2 with ruamel.yaml, within the limits on a file's size, and marks what is `Ambiguous`."""

import re
from contextlib import suppress
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from ray_rl.config import limits
from ray_rl.config.syntax import DECIMAL_COMMA, MISSING_SPACE, TOO_DEEP, Ambiguous, FormatError, read_float, space_error
from ray_rl.config.values import THOUSANDS
from ray_rl.core import tree

_STANDARD = "tag:yaml.org,2002:"
_AMBIGUOUS = "tag:ray_rl:ambiguous"
_TOO_LARGE = f"it holds more than {limits.FILE_VALUES:,} values or {limits.FILE_BYTES >> 20} MB"
_LINES_DEPTH = 4  # Lines are found for keys this deep: an experiment's name, its config, a section and a setting.
# Most of a large file is plain decimals and longer words, which need no second reading.
_ORDINARY = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?|[A-Za-z_]{4}.*")
# Text to the library in both versions, but a number to whoever typed it: 9,81 and 1,000,000 and .5e3.
_LIKE_A_NUMBER = re.compile(r"[-+]?(\d+,\d+|\d{1,3}(,\d{3})+|\.\d+[eE]\d+)")


class _Version:
    """How the library reads one unquoted scalar in one version of YAML."""

    def __init__(self, version: str) -> None:
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.version = version

    def kind(self, text: str) -> str:
        return str(self._yaml.resolver.resolve(ScalarNode, text, (True, False))).removeprefix(_STANDARD)

    def value(self, text: str) -> Any:
        return self._yaml.constructor.construct_non_recursive_object(ScalarNode(_STANDARD + self.kind(text), text))


_OLDER = _Version("1.1")
_CURRENT = _Version("1.2")


def _is_ambiguous(text: str) -> bool:
    if _ORDINARY.fullmatch(text):
        return False
    older = _OLDER.kind(text)
    current = _CURRENT.kind(text)
    if older == current == "int":
        with suppress(ValueError):  # constructing it will give the error, with its line
            return bool(_OLDER.value(text) != _CURRENT.value(text))
    if older == current:
        return bool(_LIKE_A_NUMBER.fullmatch(text))
    # Hardly any reader of YAML 1.1 takes `y` and `n` for booleans, and nobody means `-.5` as text.
    return len(text) > 1 and current != "float"


class _Resolver(VersionedResolver):
    @property
    def processing_version(self) -> tuple[int, int]:
        return 1, 2  # also under a `%YAML 1.1` directive, as the 1.2 specification asks

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and _is_ambiguous(value):
            return Tag(suffix=_AMBIGUOUS)
        return super().resolve(kind, value, implicit)


class _Composer(Composer):
    """Checks each node as it is read, so a huge file is refused before it is read in full."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False  # YAML allows an anchor to be used again
        self._values = 0
        self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        line = event.start_mark.line + 1
        if isinstance(event, AliasEvent):
            return self._compose_alias(event, line)
        self._count(getattr(event, "value", ""), self.depth, line)  # its children are counted as they are read
        node = super().compose_node(parent, index)
        if isinstance(node, MappingNode):
            _check_keys(node)
        elif isinstance(node, ScalarNode) and parent and parent.flow_style and re.match(r"0\d", node.value):
            _refuse_decimal_comma(node)  # `[0,001]` would be read as two numbers.
        return node

    def _compose_alias(self, event: Any, line: int) -> Any:
        """An alias counts as the node that it refers to."""
        target = self.anchors.get(event.anchor)
        if target is None:  # its name is not told, since it may be a password that starts with a star
            raise FormatError("an alias has no anchor above it. Put text that starts with * in quotes", line)
        if target.end_mark is None:
            raise FormatError("an alias is inside what it stands for", line)
        self._count(target.value, self.depth, line)
        return super().compose_node(None, None)

    def _count(self, content: str | list[Any], depth: int, line: int) -> None:
        """Check the limits after one more node, whose content is text, a list of nodes or a list of pairs of nodes."""
        self._values += 1
        if isinstance(content, str):
            self._characters += len(content)
        if depth > limits.FILE_DEPTH:
            raise FormatError(TOO_DEEP, line)
        if self._values > limits.FILE_VALUES or self._characters > limits.FILE_BYTES:
            raise FormatError(f"{_TOO_LARGE}, once aliases are expanded", line)
        if isinstance(content, list):
            for child in tree.leaves(tuple(content)):
                self._count(child.value, depth + 1, line)


def _check_keys(mapping: MappingNode) -> None:
    """Refuse a repeated or mistyped key, and keep a `run_dir` that looks like a number as text."""
    seen = set()
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            continue
        if key.value in seen:
            raise FormatError(f"{key.value!r} is given twice", key.start_mark.line + 1)
        seen.add(key.value)
        if mapping.flow_style and not key.style and not key.end_mark.buffer.startswith(":", key.end_mark.pointer):
            if value.value == "" and ":" in key.value:  # `{a:1}` would be read as the key `a:1`.
                raise FormatError(MISSING_SPACE, key.start_mark.line + 1)
            if value.value == "" and key.value.isdigit():
                _refuse_decimal_comma(key)  # `{a: 1,5}` would be read as the keys `a` and `5`.
        if key.value == "run_dir" and value.tag.endswith((":int", ":float", _AMBIGUOUS)):
            value.tag = _STANDARD + "str"


def _refuse_decimal_comma(node: Any) -> None:
    mark = node.start_mark
    if re.fullmatch(r"\d,", mark.buffer[max(mark.pointer - 2, 0) : mark.pointer]):
        raise FormatError(DECIMAL_COMMA, mark.line + 1)


class _Constructor(SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            kind = node.tag.rpartition(":")[2]
            raise FormatError(f"a value is not a valid {kind}. Put text in quotes", node.start_mark.line + 1) from None

    def construct_ambiguous(self, node: Any) -> Ambiguous:
        text = self.construct_scalar(node)
        truth = _OLDER.value(text) if _OLDER.kind(text) == "bool" else None
        return Ambiguous(text, _CURRENT.value(text), truth, node.start_mark.line + 1)

    def construct_float(self, node: Any) -> Any:
        text = self.construct_scalar(node)
        return read_float(text) if THOUSANDS.fullmatch(text) else self.construct_yaml_float(node)

    def construct_undefined(self, node: Any) -> None:
        if node.tag.startswith(_STANDARD):
            super().construct_undefined(node)
        # The tag is not told, since it may be a password that starts with an exclamation mark.
        raise FormatError("a tag is unknown. Put text that starts with ! in quotes", node.start_mark.line + 1)


_Constructor.add_constructor(_AMBIGUOUS, _Constructor.construct_ambiguous)
_Constructor.add_constructor(_STANDARD + "float", _Constructor.construct_float)
_Constructor.add_constructor(None, _Constructor.construct_undefined)
for _kind in ("timestamp", "value"):  # The library keeps these types of YAML 1.1. In 1.2, a date and `=` are text.
    _Constructor.add_constructor(_STANDARD + _kind, _Constructor.construct_yaml_str)


class _Representer(SafeRepresenter):
    """Writes no aliases, and a list of plain values on one line."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_items(self, items: Any) -> Any:
        plain = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence(_STANDARD + "seq", items, flow_style=plain)

    def represent_text(self, text: str) -> Any:
        """The library leaves some text unquoted that it then reads otherwise, such as `?a` in a list."""
        simple = re.fullmatch(r"\w([\w./:-]*\w)?", text)
        return self.represent_scalar(_STANDARD + "str", text, style=None if simple else '"')


_Representer.add_representer(list, _Representer.represent_items)
_Representer.add_representer(tuple, _Representer.represent_items)
_Representer.add_representer(str, _Representer.represent_text)


def _library() -> YAML:
    """A new one for each document, since it keeps state."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    yaml.Composer = _Composer
    yaml.Constructor = _Constructor
    yaml.Representer = _Representer
    return yaml


def parse(text: str) -> Any:
    try:
        return _library().load(text)
    except DuplicateKeyError as error:  # its own message has the values
        raise FormatError("a key is given twice, in two spellings", error.problem_mark.line + 1) from None
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FormatError(f"the character U+{error.character:04X} is not allowed", line) from None
    except (YAMLError, TypeError, AssertionError) as error:  # the last two for a key that nests, and `%YAML 1.3`
        raise FormatError(str(error) or "it is not valid YAML") from None


def _explained(error: Any, text: str) -> FormatError:
    line = error.problem_mark.line + 1 if error.problem_mark else None
    began = error.context_mark.line + 1 if error.context_mark else None
    if "'\\t'" in str(error.problem):
        return FormatError("YAML takes spaces, not tabs", line)
    if line and "flow" in str(error.context):
        position = error.problem_mark.pointer
        if re.fullmatch(r":[\[{]", text[max(position - 1, 0) : position + 1]):
            return FormatError(MISSING_SPACE, line)
    context = error.context
    if context and began not in (None, line):
        context += f" (line {began})"
    return space_error(text, began, line) or FormatError(", ".join(filter(None, (context, error.problem))), line)


def lines(text: str) -> dict[tuple[str, ...], int]:
    """The line number of each key, by the key's path. Raises `FormatError` for a repeated key."""
    try:
        return _node_lines(_library().compose(text), ())
    except (YAMLError, AssertionError):
        return {}


def _node_lines(node: Any, path: tuple[str, ...]) -> dict[tuple[str, ...], int]:
    found = {}
    if isinstance(node, MappingNode) and len(path) < _LINES_DEPTH:
        for key, value in node.value:
            found[*path, str(key.value)] = key.start_mark.line + 1
            found |= _node_lines(value, (*path, str(key.value)))
    return found


def as_yaml(values: Any) -> str:
    """Text that `parse` reads back as these values. Text that would be ambiguous is quoted."""
    yaml = _library()
    yaml.default_flow_style = False
    yaml.width = limits.FILE_BYTES  # the library can add a space where it folds quoted text
    yaml.representer.sort_base_mapping_type_on_output = False
    written = StringIO()
    yaml.dump(values, written)
    return written.getvalue()
