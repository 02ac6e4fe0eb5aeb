"""Reading the values of an algorithm's extra columns, from an env's info or from the module's outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ray_rl.core.columns import FromInfo, FromOutput
from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.envs.returned import ABSENT, brief, one_number
from ray_rl.envs.single_agent import SingleAgentEnvs

_LARGEST = float(np.finfo(np.float32).max)


def read_outputs(columns: Mapping[str, FromOutput], outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A copy of each column's output, `[lanes, ...]`."""
    values = {}
    for name, column in columns.items():
        if column.key not in outputs:
            raise ConfigError(
                f"the extra column {name!r} is the module's output {column.key!r}, but when it acts, its outputs are "
                f"{', '.join(map(repr, outputs))}.",
                "algorithm",
            )
        values[name] = np.array(outputs[column.key], np.float32)
    return values


def read_info_column(name: str, column: FromInfo, envs: SingleAgentEnvs, valid: np.ndarray) -> np.ndarray:
    """Each env's value for the step that it has just taken, `[lanes, ...]`, and 0 where that is not `valid`."""
    values = np.zeros((len(valid), *column.shape), np.float32)
    left = valid
    whole = None if column.shape else envs.info_column(column.key)
    if whole is not None:
        sound = valid & whole.present & (np.abs(whole.values, dtype=np.float64) <= _LARGEST)
        values[sound] = whole.values[sound]
        left = valid & ~sound
        if column.default is not None:
            values[left & ~whole.present] = column.default
            left &= whole.present
    for index in np.flatnonzero(left).tolist():
        values[index] = read_info_entry(name, column, envs.info_entry(index, column.key), index)
    return values


def read_info_entry(name: str, column: FromInfo, entry: Any, env: int) -> np.ndarray:
    """One step's value of a column. `entry` is what the info of the env with this index has under its key."""
    if entry is ABSENT:
        if column.default is None:
            problem = "the step's info has no such key. Return it with every step, or give FromInfo a default"
            raise _fault(name, column, env, problem)
        return np.full(column.shape, column.default, np.float32)
    number = None if column.shape else one_number(entry)
    try:
        value = np.asarray(entry if number is None else number)
    except (TypeError, ValueError, RuntimeError):  # it is ragged, or a tensor that NumPy cannot read
        value = None
    if value is None or value.dtype.kind not in "biuf":
        raise _fault(name, column, env, f"that is {brief(entry)}, which is not made of numbers")
    if value.shape != column.shape:
        problem = f"that has the shape {value.shape}, not {column.shape}. Change it, or the shape given to FromInfo"
        raise _fault(name, column, env, problem)
    if not (np.abs(value, dtype=np.float64) <= _LARGEST).all():
        raise _fault(name, column, env, f"that is {brief(entry)}, which is not finite as float32")
    return value.astype(np.float32)


def _fault(name: str, column: FromInfo, env: int, problem: str) -> EnvFault:
    return EnvFault(env, f"the extra column {name!r} is read from info[{column.key!r}], but {problem}.")
