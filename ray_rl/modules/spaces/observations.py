"""Checking an env's observations and converting them into a module's inputs.

An observation is stored as *columns*, one array for each leaf of its space, in the env's own types so that images stay
`uint8`. `encode` turns columns into what a module sees: float32 arrays, nested like the space.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import repeat
from operator import getitem, is_not
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.config.spaces import Words, in_numbers, plain_key, real_bounds
from ray_rl.core import Tree, tree
from ray_rl.core.errors import ConfigError, EnvFault, summary
from ray_rl.core.stacked import Stacked
from ray_rl.modules.spaces.fixed_size import fixed_size
from ray_rl.modules.spaces.images import ImageLayout, brightness_range, image_layout
from ray_rl.modules.spaces.masks import MASK, Masks, choices_of
from ray_rl.modules.spaces.segments import segments

Columns = dict[str, np.ndarray]

NO_MASKS = Masks(None, ())
_MANY_CHOICES = 128  # for each entry. From here, looking up rows of a kernel is faster than a product with one-hots


@dataclass(frozen=True)
class Leaf:
    """One array of an observation: a space that is not a Dict or a Tuple."""

    path: tuple[Any, ...]  # the keys that lead to it
    space: Any
    dtype: type
    image: ImageLayout | None = None
    choices: tuple[int, ...] = ()  # for Discrete and MultiDiscrete, how many values each entry has
    shift: Any = 0.0  # a module sees `(x - shift) * scale`. They are numbers, or arrays that broadcast
    scale: Any = 1.0
    root: str = "obs"  # the start of its column's name

    @cached_property
    def name(self) -> str:
        keys = [plain_key(key) if isinstance(key, tuple) else key for key in self.path]
        return "/".join([self.root, *map(str, keys)])

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """The stored shape, after any image has been scaled down."""
        return self.image.stored_shape if self.image else self.space.shape

    @cached_property
    def cell_choices(self) -> tuple[int, ...]:
        """The choices along the last axis, if they are the same in every cell of a grid. Otherwise all of them."""
        cell = self.choices[: self.shape[-1]]
        cells = len(self.choices) // len(cell)
        return cell if self.choices == cell * cells else self.choices

    @cached_property
    def counts(self) -> np.ndarray:
        """`choices`, in the space's shape."""
        return np.array(self.choices, np.uint64).reshape(self.space.shape)

    @property
    def width(self) -> int:
        """The number of floats in its encoding."""
        return sum(self.choices) or math.prod(self.shape)

    @cached_property
    def is_sparse(self) -> bool:
        return len(self.shape) < 2 and 0 < _MANY_CHOICES * len(self.choices) <= self.width


class Observations:
    """The conversion of one space's observations. With `convolve`, any Box that could be an image counts as one.

    With `by_bounds`, each image is scaled by its space's bounds. Without, only one of `uint8` is scaled, and by 255.
    With `only_bytes`, an image of any other type than `uint8` is left as it is in either case.
    """

    def __init__(
        self,
        space: Any,
        *,
        max_image_size: int | None = None,
        convolve: bool = False,
        masks: Masks = NO_MASKS,
        by_bounds: bool = False,
        only_bytes: bool = False,
        root: str = "obs",
    ) -> None:
        self.masks = masks
        if masks.source == "observation" and len(space) > 1:  # the module is not shown the mask
            space = spaces.Dict([(key, inner) for key, inner in space.items() if key != MASK])
        space, self._to_fixed_size = fixed_size(space)
        self.space = space
        box = partial(
            _box, max_image_size=max_image_size, convolve=convolve, by_bounds=by_bounds, only_bytes=only_bytes
        )
        self._nested = tree.apply(partial(replace, root=root), _leaves(space, (), box))
        self.leaves: dict[str, Leaf] = {leaf.name: leaf for leaf in tree.leaves(self._nested)}
        if not self.leaves:
            raise ConfigError(f"the observation space {space} is empty.", "env")
        for leaf in tree.leaves(self._nested):
            twin = self.leaves[leaf.name]
            if twin is not leaf:
                raise ConfigError(f"{leaf.label} and {twin.label} would have one name. Rename one.", "env")

    @property
    def has_images(self) -> bool:
        return any(leaf.image for leaf in self.leaves.values())

    def stack(self, observations: Sequence[Any], masks: Sequence[Any] | None = None) -> Columns:
        """Check the observations and copy them into columns, `[n, ...]`. `masks` are those from the info dicts."""
        columns = self._columns(observations)
        if self.masks.source:
            columns[MASK] = self.masks.stack(observations, masks or [None] * len(observations))
        elif self.masks.choices and masks and any(map(is_not, masks, repeat(None))):
            index = next(index for index, mask in enumerate(masks) if mask is not None)
            raise EnvFault(index, f"info has an {MASK!r}, but had none at reset. Give one there too")
        return columns

    def stack_all_legal(self, observations: Sequence[Any]) -> Columns:
        """As `stack`, for observations that come with no mask."""
        columns = self._columns(observations)
        columns[MASK] = self.masks.all_legal.repeat(len(observations), 0)
        return columns

    def zeros(self, *batch: int) -> Columns:
        columns: Columns = {name: np.zeros((*batch, *leaf.shape), leaf.dtype) for name, leaf in self.leaves.items()}
        if self.masks.source:
            columns[MASK] = np.ones((*batch, self.masks.width), bool)
        return columns

    def arbitrary(self, count: int, rng: np.random.Generator) -> Columns:
        """Columns, `[count, ...]`, that lie within the space and are of a modest size."""
        columns = self.zeros(count)
        for name, leaf in self.leaves.items():
            if isinstance(leaf.space, spaces.Box):
                reach = 255 if leaf.dtype is np.uint8 else 1
                bounds = real_bounds(leaf.space) if leaf.shape == leaf.space.shape else (0, reach)
                values = rng.uniform(np.clip(-reach, *bounds), np.clip(reach, *bounds), columns[name].shape)
                columns[name][:] = values if leaf.space.low.dtype.kind == "f" else np.rint(values)
            else:
                columns[name][:] = rng.integers(min(leaf.choices, default=2), size=columns[name].shape)
        return columns

    def encode(self, ops: Backend, columns: dict[str, Array], *, sparse: bool = False) -> Tree:
        """Convert to float32, with discrete values one-hot and images scaled. Batch axes are kept.

        With `sparse`, a leaf that `is_sparse` keeps its indices.
        """

        def encoded(leaf: Leaf) -> Array:
            column = columns[leaf.name]
            return column if sparse and leaf.is_sparse else encode_leaf(ops, leaf, column)

        return tree.apply(encoded, self._nested)

    def as_given(self, ops: Backend, columns: dict[str, Array]) -> Tree:
        """The env's own values, unencoded and nested like the space, with the mask if the observation had one."""

        def given(leaf: Leaf) -> Array:
            if leaf.choices:  # stored choices start at 0
                return columns[leaf.name] + ops.asarray(np.array(leaf.space.start, np.int64))
            return columns[leaf.name]

        obs = tree.apply(given, self._nested)
        if self.masks.source == "observation":
            obs[MASK] = ops.to_float(columns[MASK])
        return obs

    def _columns(self, observations: Sequence[Any]) -> Columns:
        if self._to_fixed_size:
            observations = [self._fixed(index, obs) for index, obs in enumerate(observations)]
        return {name: _column(leaf, observations) for name, leaf in self.leaves.items()}

    def _fixed(self, index: int, obs: Any) -> Any:
        assert self._to_fixed_size
        try:
            return self._to_fixed_size(obs)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise EnvFault(index, f"observation does not fit its space: {summary(error)}") from None


def encode_leaf(ops: Backend, leaf: Leaf, x: Array) -> Array:
    if isinstance(leaf.scale, np.ndarray):
        return (ops.to_float(x) - ops.asarray(leaf.shift)) * ops.asarray(leaf.scale)
    if not leaf.choices:
        x = ops.to_float(x)
        if leaf.shift:
            x = x - leaf.shift
        if leaf.scale != 1:
            x = x * leaf.scale
        return x
    if not leaf.shape:
        return ops.one_hot(x, leaf.choices[0])
    batch = x.shape[: -len(leaf.shape)]
    cell = leaf.cell_choices
    cells = ops.reshape(x, (*batch, len(leaf.choices) // len(cell), len(cell)))
    return ops.reshape(segments(cell).one_hots(ops, cells), (*batch, leaf.width))


def _leaves(space: Any, path: tuple[Any, ...], box: Callable[..., Leaf]) -> Tree:
    """A `Leaf` for each array of an observation, nested like the space."""
    if isinstance(space, spaces.Dict):
        try:
            plain_key(tuple(space.spaces))
        except TypeError as error:
            raise ConfigError(f"in the observation space, {error}.", "env") from None
        return {key: _leaves(inner, (*path, key), box) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_leaves(inner, (*path, i), box) for i, inner in enumerate(space.spaces))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Leaf(path, space, np.int64, choices=choices_of(space))
    if isinstance(space, spaces.MultiBinary):
        return Leaf(path, space, np.int8)
    if isinstance(space, spaces.Box):
        return box(path, space)
    raise ConfigError(
        f"{Leaf(path, space, object).label} is {space}. Observations can be Box, Discrete, MultiDiscrete, "
        "MultiBinary, Text, and Dicts and Tuples of them; convert others with an observation wrapper.",
        "env",
    )


def _box(
    path: tuple[Any, ...],
    space: spaces.Box,
    *,
    max_image_size: int | None,
    convolve: bool,
    by_bounds: bool,
    only_bytes: bool,
) -> Leaf:
    image = image_layout(space, max_image_size, convolve)
    as_bytes = bool(image) and space.dtype == np.uint8
    shift = 0.0
    scale = 1 / 255 if as_bytes else 1.0
    if image and by_bounds and (as_bytes or not only_bytes):
        shift, scale = brightness_range(space, image)
        shrunk = max(image.factors) > 1
        if shrunk and np.max(scale) >= 1 / 127:  # averages of few levels must not be rounded
            as_bytes = False
    return Leaf(path, space, np.uint8 if as_bytes else np.float32, image, shift=shift, scale=scale)


def _column(leaf: Leaf, observations: Sequence[Any]) -> np.ndarray:
    try:
        return _convert(leaf, observations)
    except (ValueError, TypeError, LookupError, OverflowError):
        for index, observation in enumerate(observations):  # retry one by one, to name the env at fault
            _check_one(leaf, index, observation)
        raise


def _convert(leaf: Leaf, observations: Sequence[Any]) -> np.ndarray:
    values = observations
    if type(observations) is Stacked:
        values = reduce(getitem, leaf.path, observations.arrays)
    else:
        for key in leaf.path:
            values = [value[key] for value in values]
    if type(leaf.space) is Words:
        values = in_numbers(leaf.space, values if isinstance(values, np.ndarray) else list(values))
    column = _whole_numbers(values) if leaf.choices else np.array(values, leaf.dtype)
    if column.shape[1:] != leaf.space.shape:
        raise ValueError(f"has shape {column.shape[1:]}, but its space has shape {leaf.space.shape}")
    if leaf.choices:
        column -= np.asarray(leaf.space.start, np.int64)
        if np.count_nonzero(column.view(np.uint64) >= leaf.counts):  # read so, a negative number is too large
            raise ValueError(f"is {values[0]}, which is outside {leaf.space}")
    elif leaf.dtype is np.float32 and np.count_nonzero(np.isfinite(column)) < column.size:  # `all` is slower
        raise ValueError("contains NaN" if np.isnan(column).any() else "contains an infinite value")
    elif leaf.dtype is np.uint8 and not column[0].any() and np.any(values[0]):
        raise ValueError("holds fractions, but its space is uint8, which runs from 0 to 255")
    return leaf.image.shrink(column) if leaf.image else column


def _whole_numbers(values: Any) -> np.ndarray:
    given = np.array(values)
    if given.dtype.kind == "f" and not (np.isfinite(given) & (given == np.rint(given))).all():
        raise ValueError(f"is {values[0]}, but its space has only whole numbers")
    return given.astype(np.int64, copy=False)


def _check_one(leaf: Leaf, index: int, observation: Any) -> None:
    try:
        value = reduce(getitem, leaf.path, observation)
    except (TypeError, LookupError):
        raise EnvFault(index, f"{leaf.label} is missing") from None
    try:
        if value is None:
            raise TypeError
        np.array(in_numbers(leaf.space, value), leaf.dtype)
    except (TypeError, ValueError, OverflowError):
        raise EnvFault(index, f"{leaf.label} is {value!r:.80}, which does not fit {leaf.space}") from None
    try:
        _convert(leaf, [observation])
    except ValueError as problem:
        raise EnvFault(index, f"{leaf.label} {problem}") from None
