"""Limits on the size of files. A small file can describe a huge object, so what it describes is limited too."""

from typing import Any

FILE_BYTES, FILE_DEPTH, FILE_VALUES = 4 << 20, 32, 100_000  # A settings file, with its YAML aliases expanded.
DOCUMENT_BYTES, DOCUMENT_DEPTH = 256 << 20, 200  # A JSON file in a checkpoint or a run folder.
SPACE_ENTRIES = 1 << 26  # The entries of a stored space, summed over its subspaces.
EXTRA_WEIGHTS = 1 << 26  # A model with this many more weights than its checkpoint is refused before it is built.


def deeper_than(limit: int, value: Any) -> bool:
    """Whether dicts and lists are nested more than `limit` levels deep in `value`."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(deeper_than(limit - 1, item) for item in items)
