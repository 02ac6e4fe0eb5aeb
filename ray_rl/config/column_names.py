"""The names of the table's columns that a space was read from. With them, a row stands for a member of the space."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces

_ATTRIBUTE = "table_columns"


def columns_of(space: Any) -> tuple[str, ...]:
    """One for each part of a Tuple, or those that fill an array in turn. Most spaces have none."""
    return getattr(space, _ATTRIBUTE, ())


def can_have_columns(space: Any, count: int) -> bool:
    """A Dict has names of its own."""
    if isinstance(space, spaces.Tuple):
        return count == len(space) and all(part.shape is not None for part in space)
    if space.shape is None:
        return False
    return count == 1 or (len(space.shape) == 1 and count <= space.shape[0])


def with_columns(space: Any, names: Sequence[str]) -> Any:
    """A copy, which equals the space, so that it fits any env that the space does."""
    if not names:
        return space
    named = copy(space)
    setattr(named, _ATTRIBUTE, tuple(names))
    return named


def are_in_other_places(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether a name is in both, but not at the same place."""
    places = {name: place for place, name in enumerate(others)}
    return any(places.get(name, place) != place for place, name in enumerate(names))


def is_by_name(space: Any, value: Any) -> bool:
    """Whether this is a mapping, a Series or a DataFrame, and the space has names to look up in it."""
    return bool(columns_of(space)) and hasattr(value, "keys")


def cells_of(space: Any, row: Any) -> list[Any]:
    """A row's values, or a table's columns, in the space's order. Any others are passed over."""
    names = columns_of(space)
    for name in names:
        if name not in row:
            raise ValueError(f"lacks the column {name!r}. The policy reads {', '.join(map(repr, names)):.300}")
    parts = space if isinstance(space, spaces.Tuple) else [space] * len(names)
    return [_as_in_the_table(part, row[name]) for part, name in zip(parts, names, strict=True)]


def _as_in_the_table(space: Any, cell: Any) -> Any:
    """pandas and JSON make numbers of words such as 1 and 2, which would pass for places among the words."""
    if getattr(space, "could_be_numbers", False):
        return np.asarray(cell).astype(str).tolist()
    return cell


def by_position(space: Any, value: Any) -> Any:
    """A row by name as nested lists, which have yet to be checked against the space. Other values stay as they are."""
    if not is_by_name(space, value):
        return value
    cells = cells_of(space, value)
    if isinstance(space, spaces.Tuple):
        return [_filled(part, [cell]) for part, cell in zip(space, cells, strict=True)]
    return _filled(space, cells)


def _filled(space: Any, cells: list[Any]) -> Any:
    if len(space.shape) != 1:
        return cells[0]
    entries = []
    for cell in cells:
        entries += list(cell) if isinstance(cell, list | tuple | np.ndarray) else [cell]
    return entries
