"""Action masks, which flag the legal actions. An env puts them in the observation or in the info dict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config.spaces import subspaces
from ray_rl.core.errors import EnvFault
from ray_rl.core.stacked import Stacked
from ray_rl.envs.masks import MASK as MASK
from ray_rl.envs.masks import shows_mask

ILLEGAL = -1e9  # a logit whose probability is exactly 0. Minus infinity would make the entropy NaN


def choices_of(space: Any) -> tuple[int, ...]:
    """The number of values of each Discrete or MultiDiscrete entry of a space, at any depth."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return tuple(count for inner in subspaces(space).values() for count in choices_of(inner))
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (int(space.n),) if isinstance(space, spaces.Discrete) else ()


def has_mask(observation_space: Any, *, in_info: bool) -> bool:
    return in_info or shows_mask(observation_space)


def mask_source(observation_space: Any, action_space: Any, *, in_info: bool) -> str | None:
    """Where a policy's masks come from: "observation", "info", or None."""
    if not choices_of(action_space):
        return None
    if has_mask(observation_space, in_info=False):
        return "observation"
    return "info" if in_info else None


@dataclass(frozen=True)
class Masks:
    """A policy's masks, with one flag for each choice. A mask is one flat array, or arrays nested like the actions."""

    source: str | None  # "observation", "info", or None if there are no masks
    choices: tuple[int, ...]  # empty if the actions cannot be masked
    action_space: Any = None

    @cached_property
    def width(self) -> int:
        return sum(self.choices)

    @cached_property
    def all_legal(self) -> np.ndarray:
        """One mask, `[1, width]`."""
        return np.ones((1, self.width), bool)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *self.choices[:-1]])

    def stack(self, observations: Sequence[Any], from_info: Sequence[Any]) -> np.ndarray:
        """Returns `[n, width]`. A mask from the info dict wins over the observation's. With neither, all is legal."""
        if type(observations) is Stacked:
            whole = self._whole_batch(observations, from_info)
            if isinstance(whole, np.ndarray) and whole.shape == (len(observations), self.width):
                return whole > 0
        column = np.ones((len(observations), self.width), bool)
        for index, (obs, mask) in enumerate(zip(observations, from_info, strict=True)):
            if mask is None and self.source == "observation":
                if MASK not in obs:
                    raise EnvFault(index, f"observation[{MASK!r}] is missing")
                mask = obs[MASK]
            if mask is not None:
                try:
                    flat = _in_order(self.action_space, mask, "action mask")
                except ValueError as problem:
                    raise EnvFault(index, str(problem)) from None
                if len(flat) != self.width:
                    raise EnvFault(index, f"action mask has {len(flat)} entries, but there are {self.width} choices")
                column[index] = flat > 0
        return column

    def _whole_batch(self, observations: Stacked, from_info: Sequence[Any]) -> Any:
        """Every env's mask, if they came together."""
        if isinstance(from_info, Stacked):
            return from_info.arrays
        if self.source == "observation" and all(mask is None for mask in from_info):
            return observations.arrays.get(MASK)
        return None

    def check_any_legal(self, columns: dict[str, np.ndarray], acting: np.ndarray | None = None) -> None:
        """Raise if an `acting` agent has no legal action. Others, such as those at their final step, need none."""
        if MASK not in columns:
            return
        has_legal = np.logical_or.reduceat(columns[MASK], self._starts, 1)  # for each entry of the action
        stuck = ~has_legal.all(1)
        if acting is not None:
            stuck = stuck & acting
        if stuck.any():
            raise EnvFault(int(stuck.argmax()), "action mask allows no action")


def _in_order(space: Any, mask: Any, name: str) -> np.ndarray:
    """A mask's flags, in the order of the space's choices. A part that is left out, or None, is all legal."""
    if mask is None:
        return np.ones(sum(choices_of(space)))
    by_number = isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if not (by_number or isinstance(mask, Mapping)):
        return _flat(mask)
    inner = subspaces(space) if isinstance(space, spaces.Dict | spaces.Tuple) else {}
    given = dict(enumerate(mask)) if by_number else dict(mask)
    for key in given:
        if key not in inner:
            raise ValueError(f"{name} has the key {key!r}, which the actions do not")
    parts = []
    for key, part in inner.items():
        flags = _in_order(part, given.get(key), f"{name}[{key!r}]")
        width = sum(choices_of(part))
        if len(flags) != width:
            raise ValueError(f"{name}[{key!r}] has {len(flags)} entries, but {part} has {width} choices to mask")
        parts.append(flags)
    return np.concatenate(parts) if parts else np.ones(0)


def _flat(mask: Any) -> np.ndarray:
    nested = isinstance(mask, tuple | list) or (isinstance(mask, np.ndarray) and mask.dtype.hasobject)
    if nested and len(mask) and not all(map(np.isscalar, mask)):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(mask)
