"""Recognising images among Box spaces, finding their axes and their range, and scaling large ones down."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.config.spaces import real_bounds

_MIN_SIDE = 8  # anything smaller is a board or a table, and is flattened
_MIN_GREY_SIDE = 16
_LOWEST = -(2**15)  # a bound at or below this only says that there is none
_HIGHEST = 2**16 - 1  # and so does one above this


@dataclass(frozen=True)
class ImageLayout:
    shape: tuple[int, ...]  # of the env's observation
    height_axis: int  # width is the next axis; every other axis counts as channels
    factors: tuple[int, ...]  # the downscaling factor of each axis

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(math.ceil(size / factor) for size, factor in zip(self.shape, self.factors, strict=True))

    @property
    def channels_last_shape(self) -> tuple[int, int, int]:
        height, width = self.stored_shape[self.height_axis : self.height_axis + 2]
        return height, width, math.prod(self.stored_shape) // (height * width)

    def channels_last(self, ops: Backend, images: Array) -> Array:
        """`[n, *stored_shape]` as `[n, height, width, channels]`."""
        if self.height_axis:
            images = ops.transpose(images, (0, 2, 3, 1, *range(4, len(images.shape))))
        return ops.reshape(images, (images.shape[0], *self.channels_last_shape))

    def shrink(self, images: np.ndarray) -> np.ndarray:
        """Average each block of pixels, `[n, *shape]` to `[n, *stored_shape]`. A partial block repeats its edge."""
        pixels = math.prod(self.factors)
        if pixels == 1:
            return images
        integer = images.dtype == np.uint8
        sum_type = np.min_scalar_type(256 * pixels) if integer else images.dtype
        total = images
        for axis, factor in enumerate(self.factors, start=1):
            if factor > 1:
                starts = np.arange(0, total.shape[axis], factor)
                offsets = (total.take(starts + k, axis, mode="clip") for k in range(factor))
                total = sum(offsets, start=np.zeros(1, sum_type))
        if integer:
            return ((total + pixels // 2) // pixels).astype(np.uint8)
        return total / pixels


def brightness_range(space: spaces.Box, layout: ImageLayout) -> tuple[Any, Any]:
    """The `shift` and `scale` for which `(image - shift) * scale` lies within [0, 1], or [-1, 1] if it has both signs.

    Each channel has its own, and one with no bounds is left as it is. Where all are alike, they are plain numbers.
    """
    axes = (layout.height_axis, layout.height_axis + 1)
    low, high = real_bounds(space)
    low = low.min(axes, keepdims=True)
    high = high.max(axes, keepdims=True)
    bounded = (low > _LOWEST) & (high <= _HIGHEST) & (low < high)
    low = np.where(bounded, low, 0.0)
    high = np.where(bounded, high, 1.0)
    shift = np.where((low > 0) | (high < 0), low, 0.0)
    scale = 1 / np.maximum(high - shift, shift - low)
    if (shift == shift.item(0)).all() and (scale == scale.item(0)).all():
        return shift.item(0), scale.item(0)
    return shift.astype(np.float32), scale.astype(np.float32)


def image_layout(space: spaces.Box, max_size: int | None, convolve: bool) -> ImageLayout | None:
    """The layout of an image space: `[h, w]`, `[h, w, c]`, `[c, h, w]` or `[frames, h, w, c]`. None for other Boxes."""
    shape = space.shape
    if len(shape) not in (2, 3, 4):
        return None
    leading_channels = len(shape) == 4 or (len(shape) == 3 and _channels_first(shape))
    height_axis = 1 if leading_channels else 0
    side = min(shape[height_axis : height_axis + 2])
    if len(shape) > 2:
        is_image = convolve or side >= _MIN_SIDE
    elif convolve:
        is_image = side >= _MIN_SIDE
    else:
        is_image = side >= _MIN_GREY_SIDE and space.dtype == np.uint8
    if not is_image:
        return None
    factors = [1] * len(shape)
    if max_size:
        for axis in (height_axis, height_axis + 1):
            factors[axis] = math.ceil(shape[axis] / max_size)
    return ImageLayout(shape, height_axis, tuple(factors))


def _channels_first(shape: tuple[int, ...]) -> bool:
    """If just two neighbouring axes are equal, they are height and width. Otherwise the shorter end is the channels."""
    first, middle, last = shape
    if (first == middle) != (middle == last):
        return middle == last
    return first < last
