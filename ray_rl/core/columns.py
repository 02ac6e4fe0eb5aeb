"""Where the values of an extra column come from. An algorithm names such columns, and every step then carries them."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from ray_rl.core.errors import ConfigError


@dataclass(frozen=True)
class FromInfo:
    """A float32 column that is read from the `info` that each step returned. With several agents, each one's own."""

    key: str
    """The entry of `info` to read."""
    default: float | None = None
    """For a step whose `info` lacks the key. Without it, such a step is an error."""
    shape: tuple[int, ...] = ()
    """That of one step's value."""

    def __post_init__(self) -> None:
        if self.default is not None and not (isinstance(self.default, Real) and math.isfinite(self.default)):
            raise ConfigError(f"FromInfo({self.key!r}) needs one finite number as default, not {self.default!r:.60}.")
        if not (isinstance(self.shape, tuple) and all(isinstance(size, Integral) and size > 0 for size in self.shape)):
            raise ConfigError(f"FromInfo({self.key!r}) needs a tuple of sizes as shape, not {self.shape!r:.60}.")


@dataclass(frozen=True)
class FromOutput:
    """A float32 column that is read from the outputs of the module's pass that chose each step's action."""

    key: str
    """An output of the actor's, or the name of an `ObservationNetwork`, which runners are then sent."""
