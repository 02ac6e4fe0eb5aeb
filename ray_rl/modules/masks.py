"""Action masks: which choices are legal now. They come in the observation or in the info dict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.core.errors import EnvFault

MASK = "action_mask"  # its key in an observation, in an info dict, and among a policy's columns
ILLEGAL = -1e9  # a logit whose probability is exactly 0. Minus infinity would make the entropy NaN


def mask_source(observation_space: Any, action_space: Any, *, in_info: bool) -> str | None:
    """Where a policy's masks come from: "observation", "info", or None."""
    if not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete):
        return None
    if isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces:
        return "observation"
    return "info" if in_info else None


@dataclass(frozen=True)
class Masks:
    """A mask has a flag for each logit: for MultiDiscrete, those of every choice end to end, or one array each."""

    source: str | None
    choices: tuple[int, ...]  # empty if the actions cannot be masked

    @classmethod
    def of(cls, source: str | None, action_space: Any) -> "Masks":
        if isinstance(action_space, spaces.MultiDiscrete):
            return cls(source, tuple(action_space.nvec.ravel().tolist()))
        return cls(source, (int(action_space.n),) if isinstance(action_space, spaces.Discrete) else ())

    @property
    def width(self) -> int:
        return sum(self.choices)

    def stack(self, observations: Sequence[Any], given: Sequence[Any]) -> np.ndarray:
        """`[n, width]`. A mask that is `given` beside the observation wins. With none, everything is legal."""
        column = np.ones((len(observations), self.width), bool)
        for index, (obs, mask) in enumerate(zip(observations, given, strict=True)):
            if mask is None and self.source == "observation":
                if MASK not in obs:
                    raise EnvFault(index, f"observation[{MASK!r}] is missing")
                mask = obs[MASK]
            if mask is not None:
                flat = (
                    np.concatenate([np.ravel(part) for part in mask])
                    if isinstance(mask, tuple | list) and mask
                    else np.ravel(mask)
                )
                if len(flat) != self.width:
                    raise EnvFault(index, f"action mask has {len(flat)} entries, but there are {self.width} choices")
                column[index] = flat > 0
        return column

    def require_a_choice(self, columns: dict[str, np.ndarray], acting: np.ndarray | None = None) -> None:
        """Raise if an agent that must act cannot. A final observation may well allow nothing."""
        if MASK in columns:
            stuck = ~np.logical_or.reduceat(columns[MASK], np.cumsum([0, *self.choices[:-1]]), 1).all(1)
            if (stuck := stuck if acting is None else stuck & acting).any():
                raise EnvFault(int(stuck.argmax()), "action mask allows no action")
