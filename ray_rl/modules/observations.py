"""Checking an env's observations and converting them into a module's inputs.

An observation is stored as *columns*, one array for each leaf of its space, in the env's own types so that images stay
`uint8`. `encode` turns columns into what a module sees: float32 arrays, nested like the space.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.modules.images import ImageLayout, image_layout
from ray_rl.modules.masks import MASK, Masks, choices_of

Columns = dict[str, np.ndarray]

NO_MASKS = Masks(None, ())


@dataclass(frozen=True)
class Leaf:
    """One array of an observation: a space that is not a Dict or a Tuple."""

    path: tuple[Any, ...]  # the keys that lead to it
    space: Any
    dtype: type
    image: ImageLayout | None = None
    choices: tuple[int, ...] = ()  # for Discrete and MultiDiscrete, how many values each entry has

    @cached_property
    def name(self) -> str:
        return "/".join(str(key) for key in ("obs", *self.path))

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """The stored shape, after any image has been scaled down."""
        return self.image.stored_shape if self.image else self.space.shape

    @property
    def width(self) -> int:
        """The number of floats in its encoding."""
        return sum(self.choices) or math.prod(self.shape)


class Observations:
    """The conversion of one space's observations. With `convolve`, any Box that could be an image counts as one."""

    def __init__(
        self, space: Any, *, max_image_size: int | None = None, convolve: bool = False, masks: Masks = NO_MASKS
    ) -> None:
        self.masks = masks
        if masks.source == "observation" and len(space) > 1:  # the module is not shown the mask
            space = spaces.Dict([(key, inner) for key, inner in space.items() if key != MASK])
        self.space = space
        self._nested = _leaves(space, (), max_image_size, convolve)
        self.leaves: dict[str, Leaf] = {leaf.name: leaf for leaf in tree.leaves(self._nested)}
        if not self.leaves:
            raise ConfigError(f"the observation space {space} is empty.", "env")

    @property
    def has_images(self) -> bool:
        return any(leaf.image for leaf in self.leaves.values())

    def stack(self, observations: Sequence[Any], masks: Sequence[Any] | None = None) -> Columns:
        """Check the observations and copy them into columns, `[n, ...]`. `masks` are those from the info dicts."""
        columns = {name: _column(leaf, observations) for name, leaf in self.leaves.items()}
        if self.masks.source:
            columns[MASK] = self.masks.stack(observations, masks or [None] * len(observations))
        elif self.masks.choices and masks:
            for index, mask in enumerate(masks):
                if mask is not None:
                    raise EnvFault(index, f"info has an {MASK!r}, but had none at reset. Give one there too")
        return columns

    def zeros(self, *batch: int) -> Columns:
        columns: Columns = {name: np.zeros((*batch, *leaf.shape), leaf.dtype) for name, leaf in self.leaves.items()}
        return columns | ({MASK: np.ones((*batch, self.masks.width), bool)} if self.masks.source else {})

    def encode(self, ops: Backend, columns: dict[str, Array]) -> Tree:
        """Convert to float32, with discrete values one-hot and `uint8` images in [0, 1]. Batch axes are kept."""
        return tree.apply(lambda leaf: _encode(ops, leaf, columns[leaf.name]), self._nested)

    def as_given(self, ops: Backend, columns: dict[str, Array]) -> Tree:
        """The env's own values, unencoded and nested like the space, with the mask if the observation had one."""
        starts = {name: np.array(leaf.space.start, np.int64) for name, leaf in self.leaves.items() if leaf.choices}
        columns = columns | {name: columns[name] + ops.asarray(start) for name, start in starts.items()}
        obs = tree.apply(lambda leaf: columns[leaf.name], self._nested)
        return obs | {MASK: ops.to_float(columns[MASK])} if self.masks.source == "observation" else obs


def one_hots(ops: Backend, x: Array, choices: Sequence[int]) -> Array:
    """`[..., len(choices)]` indices as `[..., sum(choices)]`."""
    return ops.concat([ops.one_hot(x[..., i], size) for i, size in enumerate(choices)])


def _encode(ops: Backend, leaf: Leaf, x: Array) -> Array:
    if not leaf.choices:
        return ops.to_float(x) * (1 / 255) if leaf.image and leaf.dtype is np.uint8 else ops.to_float(x)
    if not leaf.shape:
        return ops.one_hot(x, leaf.choices[0])
    return one_hots(ops, ops.reshape(x, (*x.shape[: -len(leaf.shape)], len(leaf.choices))), leaf.choices)


def _leaves(space: Any, path: tuple[Any, ...], max_image_size: int | None, convolve: bool) -> Tree:
    """A `Leaf` for each array of an observation, nested like the space."""
    if isinstance(space, spaces.Dict):
        return {key: _leaves(inner, (*path, key), max_image_size, convolve) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_leaves(inner, (*path, i), max_image_size, convolve) for i, inner in enumerate(space.spaces))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Leaf(path, space, np.int64, choices=choices_of(space))
    if isinstance(space, spaces.MultiBinary):
        return Leaf(path, space, np.int8)
    if isinstance(space, spaces.Box):
        image = image_layout(space, max_image_size, convolve)
        return Leaf(path, space, np.uint8 if image and space.dtype == np.uint8 else np.float32, image)
    raise ConfigError(
        f"{Leaf(path, space, object).label} is {space}. Observations can be Box, Discrete, MultiDiscrete, "
        "MultiBinary, and Dicts and Tuples of them; convert others with an observation wrapper.",
        "env",
    )


def _column(leaf: Leaf, observations: Sequence[Any]) -> np.ndarray:
    try:
        return _convert(leaf, observations)
    except (ValueError, TypeError, LookupError, OverflowError):
        for index, observation in enumerate(observations):  # retry one by one, to name the env at fault
            _check_one(leaf, index, observation)
        raise


def _convert(leaf: Leaf, observations: Sequence[Any]) -> np.ndarray:
    values = [reduce(getitem, leaf.path, obs) for obs in observations] if leaf.path else observations
    column: np.ndarray = np.array(values, leaf.dtype)
    if column.shape[1:] != leaf.space.shape:
        raise ValueError(f"has shape {column.shape[1:]}, but its space has shape {leaf.space.shape}")
    if leaf.choices:
        column -= np.asarray(leaf.space.start, np.int64)
        if column.min() < 0 or (column.reshape(len(column), -1) >= leaf.choices).any():
            raise ValueError(f"is {values[0]}, which is outside {leaf.space}")
    elif leaf.dtype is np.float32 and not np.isfinite(column).all():
        raise ValueError("contains NaN" if np.isnan(column).any() else "contains an infinite value")
    elif leaf.dtype is np.uint8 and not column[0].any() and np.any(values[0]):
        raise ValueError("holds fractions, but its space is uint8, which runs from 0 to 255")
    return leaf.image.shrink(column) if leaf.image else column


def _check_one(leaf: Leaf, index: int, observation: Any) -> None:
    try:
        value = reduce(getitem, leaf.path, observation)
    except (TypeError, LookupError):
        raise EnvFault(index, f"{leaf.label} is missing") from None
    try:
        if value is None:
            raise TypeError
        np.array(value, leaf.dtype)
    except (TypeError, ValueError, OverflowError):
        raise EnvFault(index, f"{leaf.label} is {value!r:.80}, which does not fit {leaf.space}") from None
    try:
        _convert(leaf, [observation])
    except ValueError as problem:
        raise EnvFault(index, f"{leaf.label} {problem}") from None
