"""What decides an evaluation episode, apart from who plays it."""

import zlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ray_rl.core import tree


@dataclass(frozen=True)
class Scenario:
    """The arguments of an env's `reset`. The seed also decides the episode's exploration noise."""

    seed: int
    options: Mapping[str, Any] | None = None

    def keywords(self) -> dict[str, Any]:
        """For one call of `reset`. The options are a copy, which the env may change."""
        if self.options is None:
            return {"seed": self.seed}
        return {"seed": self.seed, "options": deepcopy(dict(self.options))}


def checksum(observation: Any) -> int:
    """A number that is the same for equal observations, in every process. The order of a dict's keys does not count."""
    total = 0
    for path, leaf in tree.flatten(observation).items():
        if isinstance(leaf, list):  # it may be ragged
            value = checksum(tuple(leaf))
        else:
            array = np.asarray(leaf)
            value = 0 if array.dtype == object else zlib.crc32(array.tobytes())  # an object's bytes are its address
        total += zlib.crc32(f"{path}={value}".encode())
    return total % 2**32
