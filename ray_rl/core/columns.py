"""Where the values of an extra column come from. An algorithm names such columns, and every step then carries them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar, Protocol

import numpy as np

from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import Steps
from ray_rl.core.tree import Tree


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


class FinishedSteps(Protocol):
    """What `FromFragment.compute` is given. Every array is `[T, lanes, ...]`."""

    @property
    def steps(self) -> Steps:
        """A fragment's steps, in the env's units. Those that are not "valid" are padding."""

    @property
    def next_obs(self) -> dict[str, np.ndarray]:
        """The observation that followed each step, like `steps["inputs"]["obs"]`. After an episode's last step it is
        the final one, or the step's own if the env gave none."""

    def outputs(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of one of the column's `parts`, for each step's observation and for the one that followed."""


@dataclass(frozen=True)
class FromFragment(ABC):
    """A float32 column that a runner computes from each finished fragment. Subclass it and write `compute`.

    It is for values that depend on what followed a step, or on the episode so far.
    """

    parts: ClassVar[tuple[str, ...]] = ()
    """The names of the `ObservationNetwork`s that it reads, which runners are then sent."""

    shape: ClassVar[tuple[int, ...]] = ()
    """That of one step's value."""

    traced: ClassVar[bool] = False
    """Whether a video's trace shows it, in evaluation too. It must be one number for each step."""

    def initial_state(self) -> Tree:
        """The arrays that each lane starts with. They last from one fragment to the next, and are not checkpointed."""
        return {}

    @abstractmethod
    def compute(self, finished: FinishedSteps, state: Tree) -> np.ndarray:
        """The values, `[T, lanes, *shape]`. `state` has each lane's arrays, `[lanes, ...]`, to be changed in place.

        A lane goes on to other episodes, so reset its state where `finished.steps["first"]` is set.
        """


ExtraColumn = FromInfo | FromOutput | FromFragment
