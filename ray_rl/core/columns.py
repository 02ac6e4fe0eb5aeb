"""Where the values of an extra column come from. An algorithm names such columns, and every step then carries them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FromInfo:
    """A float32 column of `info[key]`, from the `info` that each step returned. With several agents, each one's own.

    `shape` is that of one step's value. A step whose `info` lacks the key gets `default`, or is an error without one.
    """

    key: str
    default: float | None = None
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class FromOutput:
    """A float32 column of the module's output `key`, from the forward pass that chose each step's action."""

    key: str


ExtraColumn = FromInfo | FromOutput
