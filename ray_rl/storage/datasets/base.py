"""The interface of a dataset, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ray_rl.storage.datasets.split import Split


class RecordedEpisode(NamedTuple):
    """An episode of `n` steps, in the env's own terms."""

    observations: Sequence[Any]  # n + 1, from the reset to the final one
    actions: Sequence[Any]  # n
    rewards: np.ndarray  # [n], as are the two flags
    terminated: np.ndarray
    truncated: np.ndarray
    masks: Sequence[Any] | None  # n + 1, if the info dicts had action masks
    from_start: bool = True  # False for what follows steps that the dataset has lost


class Dataset(ABC):
    """Episodes that can be read in any order, by number."""

    name: str  # for messages
    location: str  # good from any folder
    episodes: int
    steps: int
    spaces: tuple[Any, Any]  # of observations and of actions
    notes: Sequence[str] = ()  # what the user should know of how it was read

    @abstractmethod
    def episode(self, index: int) -> RecordedEpisode: ...

    @abstractmethod
    def lengths(self) -> np.ndarray:
        """The number of steps in each episode."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of its contents. A copy has the same one."""

    @abstractmethod
    def split(self, fraction: float, shuffled: int = 0) -> Split:
        """An episode keeps its side as the dataset grows. A smaller `fraction` holds out some of the same episodes."""

    @abstractmethod
    def place(self, index: int, step: int) -> str:
        """Where the user can find this step of an episode."""
