"""How large a file may be. A small one can describe far more than any machine can hold, so that is limited too."""

from typing import Any

FILE_BYTES, FILE_DEPTH, FILE_VALUES = 4 << 20, 32, 100_000  # of a settings file, with its YAML aliases expanded
DOCUMENT_BYTES, DOCUMENT_DEPTH = 256 << 20, 200  # of a checkpoint's or a run's JSON
SPACE_ENTRIES = 1 << 26  # over all of its parts
EXTRA_WEIGHTS = 1 << 26  # that a checkpoint's model is made with beyond those in its arrays, to say how they differ


def deeper_than(limit: int, value: Any) -> bool:
    level = [value]
    for _ in range(limit + 1):
        branches = [
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        ]
        if not branches:
            return False
        level = [item for branch in branches for item in branch]
    return True
