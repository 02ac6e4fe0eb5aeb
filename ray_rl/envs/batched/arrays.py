"""Moving arrays between NumPy and a simulator's own library and device."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, is_cupy_array, is_torch_array

from ray_rl.core import tree


def to_numpy(value: Any) -> Any:
    """The value with every array in it as NumPy's. One that is on the CPU still shares the simulator's memory."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Mapping):
        return {key: to_numpy(inner) for key, inner in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(to_numpy, value))
    if is_torch_array(value):
        return value.numpy(force=True)
    if is_cupy_array(value):
        return value.get()
    if is_array_api_obj(value) and isinstance(value.dtype, np.dtype):  # JAX's random keys have a type of their own
        return np.asarray(value)
    return value


def converter_like(value: Any) -> Callable[[Any], Any] | None:
    """What copies NumPy's arrays to the library and device of those in `value`. None if these are NumPy's too."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return next(filter(None, map(converter_like, value)), None)
    if isinstance(value, np.ndarray | np.generic) or not is_array_api_obj(value):
        return None
    return partial(tree.apply, partial(array_namespace(value).asarray, device=device(value), copy=True))
