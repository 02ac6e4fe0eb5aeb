"""Between an observation's or an action's columns, a flat row of numbers, and a member of its space."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config.column_names import are_in_other_places, can_have_columns, columns_of, with_columns
from ray_rl.config.spaces import Words, is_text, plain_word, subspaces
from ray_rl.core import Tree
from ray_rl.core.errors import ConfigError
from ray_rl.core.stacked import Stacked
from ray_rl.storage.datasets.tables.cells import Cells
from ray_rl.storage.datasets.tables.columns import listed, plain_name
from ray_rl.storage.decision_log import leaf_columns

MOST_CHOICES = 64  # whole numbers that span more are a quantity
MOST_WORDS = 1000
_LARGEST = float(np.finfo(np.float32).max)


def leaves(role: str, space: Any) -> list[tuple[str, Any]]:
    """The space's arrays by name, in the order that a flat row has them."""
    found = [(name, leaf) for name, _, leaf in leaf_columns(role, space)]
    for name, leaf in found:
        if is_text(leaf) or leaf.shape is None:
            raise ConfigError(f"{name} is {leaf}, but a table is read as numbers and words from a fixed list.", "input")
    return found


def width(role: str, space: Any) -> int:
    return sum(math.prod(leaf.shape) for _, leaf in leaves(role, space))


def members(space: Any, flat: np.ndarray) -> Sequence[Any]:
    """From `[n, width]`."""
    start = 0

    def arrays(space: Any) -> Tree:
        nonlocal start
        if isinstance(space, spaces.Dict):
            return {key: arrays(inner) for key, inner in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(arrays, space))
        size = math.prod(space.shape)
        start += size
        return flat[:, start - size : start].astype(space.dtype).reshape(len(flat), *space.shape)

    found = arrays(space)
    return Stacked(found) if isinstance(found, dict | tuple) else found


class _Vocabulary:
    """The words of a column, numbered as they are met."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._spellings: dict[str, set[str]] = {}

    def number(self, word: str) -> int:
        plain = plain_word(word)
        if plain not in self._numbers and len(self._numbers) == MOST_WORDS:
            raise ValueError(f", and the column has more than {MOST_WORDS:,} different words. Leave it out")
        self._spellings.setdefault(plain, set()).add(word)
        return self._numbers.setdefault(plain, len(self._numbers))

    def space(self) -> Words:
        """In the order of the alphabet, so that the order of the rows does not matter."""
        return Words([min(self._spellings[plain], key=_oddness) for plain in sorted(self._numbers)], ordered=False)


def _oddness(spelling: str) -> tuple[int, str]:
    """The shortest is preferred, and then lower case."""
    return len(spelling.encode()), spelling.swapcase()


@dataclass
class _Column:
    name: str
    start: int  # in the flat row
    shape: tuple[int, ...]
    words: Words | _Vocabulary | None = None
    whole: bool = True  # all its numbers have been whole, so far
    low: Any = math.inf
    high: Any = -math.inf
    entries: slice = field(init=False)

    def __post_init__(self) -> None:
        self.entries = slice(self.start, self.start + math.prod(self.shape))


class Member:
    """The reader of one role's columns. Without a space, it gathers what is needed to infer one."""

    def __init__(self, role: str, names: Sequence[str], space: Any, first: Cells) -> None:
        self._role = role
        self._given = space
        self.order = _in_the_order_of(space, role, names)  # the places among `names` that the flat row has in turn
        self._columns: list[_Column] = []
        self.width = 0
        for place in self.order:
            self._columns.append(self._column(names[place], first))
            self.width = self._columns[-1].entries.stop
        if space is None:
            return
        if self.width != width(role, space):
            raise ConfigError(
                f"the {role} has {self.width} numbers in a row, from {listed(names)}, but {space} has "
                f"{width(role, space)}.",
                "input_columns",
            )
        self._limits = np.concatenate([_limits(leaf) for _, leaf in leaves(role, space)], 1)

    def read(self, cells: Cells, names: Sequence[str], *, optional: bool) -> np.ndarray:
        """`[rows, width]`. If it is `optional`, a row may leave it out whole, and it is then NaN."""
        flat = np.empty((len(cells.rows), self.width))
        names = [names[place] for place in self.order]
        for column, name in zip(self._columns, names, strict=True):
            flat[:, column.entries] = self._values(cells, column, name).reshape(len(flat), -1)
        missing = np.isnan(flat)
        left_out = missing.all(1) & optional
        fits = np.abs(flat) <= _LARGEST
        if self._given is not None:
            low, high, whole = self._limits
            fits &= (flat >= low) & (flat <= high)
            if whole.any():
                fits &= (flat == np.rint(flat)) | (whole == 0)
        fits[left_out] = True
        if not fits.all():
            row, entry = np.unravel_index(fits.argmin(), fits.shape)
            name = next(name for column, name in zip(self._columns, names, strict=True) if entry < column.entries.stop)
            problem = ", which is too large" if self._given is None else f", which does not fit {self._given}"
            cells.refuse(name, int(row), f", so the {self._role} lacks a value" if missing[row, entry] else problem)
        if self._given is None and self._role == "action" and not left_out.all():
            self._note_ranges(flat[~left_out])
        return flat

    def renumber(self, flat: np.ndarray) -> None:
        """Once every row has been read, give its words the numbers that they have in the space."""
        for column in self._columns:
            if isinstance(column.words, _Vocabulary):
                met = [column.words.number(word) for word in column.words.space().words]
                values = flat[:, column.start]
                filled = ~np.isnan(values)
                values[filled] = np.argsort(met)[values[filled].astype(int)]

    def space(self) -> Any:
        """It has the columns' names, unless it had names already, or its parts are not one to a column."""
        space = self._inferred() if self._given is None else self._given
        if columns_of(space) or not can_have_columns(space, len(self._columns)):
            return space
        sizes = [math.prod(column.shape) for column in self._columns]
        if isinstance(space, spaces.Tuple) and sizes != [math.prod(part.shape) for part in space]:
            return space
        return with_columns(space, [column.name for column in self._columns])

    def _inferred(self) -> Any:
        columns = self._columns
        keys = [_key(column.name) for column in columns]
        if all(keys) and len(set(keys)) == len(keys):
            return spaces.Dict([(key, self._leaf([column])) for key, column in zip(keys, columns, strict=True)])
        if len(columns) > 1 and any(column.words is not None for column in columns):
            return spaces.Tuple([self._leaf([column]) for column in columns])
        return self._leaf(columns, flat=True)

    def _leaf(self, columns: Sequence[_Column], *, flat: bool = False) -> Any:
        first = columns[0]
        if isinstance(first.words, _Vocabulary):
            return first.words.space()
        shape = first.shape
        if len(columns) > 1 or (flat and not shape):
            shape = (columns[-1].entries.stop - first.start,)
        if self._role != "action":
            return spaces.Box(-np.inf, np.inf, shape, np.float32)
        low = np.concatenate([column.low for column in columns]).reshape(shape)
        high = np.concatenate([column.high for column in columns]).reshape(shape)
        if not all(column.whole for column in columns) or max(-low.min(), high.max()) > 2**53:
            return spaces.Box(low.astype(np.float32), high.astype(np.float32), shape, np.float32)
        start = low.astype(np.int64)
        counts = high.astype(np.int64) - start + 1
        if counts.max() > MOST_CHOICES:
            return spaces.Box(start, high.astype(np.int64), shape, np.int64)
        if len(columns) == 1 and not first.shape:
            return spaces.Discrete(counts.item(), start=start.item())
        return spaces.MultiDiscrete(counts, start=start)

    def _column(self, name: str, first: Cells) -> _Column:
        leaf = None if self._given is None else _leaf_at(self._role, self._given, self.width)
        if isinstance(leaf, Words):
            first.keep_words(name, leaf)
        if first.is_empty(name):
            first.refuse(name, 0, ", and so are the rows after it")
        is_listed = isinstance(leaf, Words) and (leaf.could_be_numbers or first.has_any_of(name, leaf))
        if not (is_listed or first.has_words(name)):
            return _Column(name, self.width, first.arrays(name, None).shape[1:])
        if leaf is None or isinstance(leaf, Words):
            return _Column(name, self.width, (), _Vocabulary() if leaf is None else leaf)
        setting = "action_space" if self._role == "action" else "observation_space"
        advice = ""
        if isinstance(leaf, spaces.Discrete):
            advice = f". To say which number each word is, list them in {setting}: {{type: Discrete, words: [...]}}"
        first.refuse(name, 0, f", but {leaf} takes numbers{advice}")

    def _values(self, cells: Cells, column: _Column, name: str) -> np.ndarray:
        words = column.words
        if words is None:
            return cells.arrays(name, column.shape)
        if isinstance(words, _Vocabulary):
            return cells.words(name, words.number)
        cells.keep_words(name, words)
        return cells.words(name, partial(_number_among, words))

    def _note_ranges(self, flat: np.ndarray) -> None:
        for column in self._columns:
            values = flat[:, column.entries]
            column.whole = column.whole and bool((values == np.rint(values)).all())
            column.low = np.minimum(column.low, values.min(0))
            column.high = np.maximum(column.high, values.max(0))


def _number_among(words: Words, cell: str) -> int:
    for word in (cell, re.sub(r"[.,]0{1,2}$", "", cell)):  # pandas writes 5 as 5.0 in a column with an empty cell
        if words.contains(word):
            return words.number(word)
    raise ValueError(f", which is not one of {listed(words.words)}")


def _key(name: str) -> str:
    """What follows the point in a name such as `observation.speed`, if anything does."""
    found = re.fullmatch(r"(?i)(?:obs|observations?|state|actions?)\.(\D.*)", name)
    return found[1] if found else ""


def _in_the_order_of(space: Any, role: str, names: Sequence[str]) -> list[int]:
    """A Dict's arrays are found by their keys, since Gymnasium sorts those. Other spaces take the columns in turn."""
    if columns_of(space):
        return _as_before(columns_of(space), role, names)
    if not any(len(each) > 1 for each in _dicts(space)):
        return list(range(len(names)))
    keys = [plain_name(_key(name) or re.sub(r"(?i)^next_\w+\.", "", name)) for name in names]
    order = []
    for name, _ in leaves(role, space):
        key = plain_name(name.removeprefix(f"{role}."))
        own = [place for place, each in enumerate(keys) if each == key]
        order.append(
            own or [place for place, each in enumerate(keys) if re.fullmatch(rf"{re.escape(key)}[_.]?\d+", each)]
        )
    if not all(order) or sum(map(len, order)) != len(names):
        wanted = listed([name for name, _ in leaves(role, space)])
        raise ConfigError(
            f"the {role}'s space has keys, so its columns should be {wanted}, and not {listed(names)}.", "input_columns"
        )
    return [place for own in order for place in own]


def _as_before(before: Sequence[str], role: str, names: Sequence[str]) -> list[int]:
    """For a policy that learned from another table, which may have had the same columns in another order."""
    wanted = list(map(plain_name, before))
    found = list(map(plain_name, names))
    if sorted(found) == sorted(set(wanted)):
        return list(map(found.index, wanted))
    if found != wanted and are_in_other_places(found, wanted):
        raise ConfigError(
            f"the policy's {role} is {listed(before)}, but the table's is {listed(names)}.", "input_columns"
        )
    return list(range(len(names)))


def _dicts(space: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict):
        yield space
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for inner in subspaces(space).values():
            yield from _dicts(inner)


def _leaf_at(role: str, space: Any, entry: int) -> Any:
    for _, leaf in leaves(role, space):
        entry -= math.prod(leaf.shape)
        if entry < 0:
            return leaf
    return None


def _limits(leaf: Any) -> np.ndarray:
    """`[3, entries]`: the least and the most that each may be, and whether it must be whole. Floats may be any."""
    low: Any = -np.inf
    high: Any = np.inf
    if isinstance(leaf, spaces.MultiBinary):
        low, high = 0, 1
    elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        low = leaf.start
        high = low + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1
    elif leaf.dtype.kind in "iu":
        low, high = np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max
    whole = leaf.dtype.kind != "f"
    return np.array([np.broadcast_to(each, leaf.shape).ravel() for each in (low, high, whole)], float)
