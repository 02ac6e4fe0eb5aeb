"""Whether a runner computes every value."""

from enum import Enum, auto


class FragmentKind(Enum):
    SYNCHRONOUS = auto()
    OTHER = auto()
