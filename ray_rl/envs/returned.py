"""Checking what an env's methods return or raise, so that a fault is named with its cause."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ray_rl.core.errors import EnvFault, user_traceback
from ray_rl.envs.masks import METHOD

ABSENT: Any = object()  # in place of an entry that an info lacks
STEP_WITH_COST = "(observation, reward, cost, terminated, truncated, info)"
_TAKE_OUT_THE_COST = f"If it returns {STEP_WITH_COST}, put cost_from_step first in env_wrappers"
# How a wrapper that expects five values fails on six, and how Gymnasium's checker does.
_SIX_VALUES = re.compile(r"too many values to unpack \(expected 5|a four or five element tuple.*: 6")


def env_fault(index: int, method: str, error: Exception) -> EnvFault:
    if isinstance(error, EnvFault):  # from one of ray_rl's wrappers, which does not know its env's index
        return EnvFault(index, str(error))
    hint = f"\n{_TAKE_OUT_THE_COST}." if method == "step" and _SIX_VALUES.search(str(error)) else ""
    return EnvFault(index, f"{method}() raised\n{user_traceback(error)}{hint}")


@contextmanager
def as_env_fault(index: int, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise env_fault(index, method, error) from error


def checked_reward(index: int, reward: Any, agent: Any = None) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        if math.isfinite(value):
            return value
        problem = "NaN" if math.isnan(value) else str(value)
    except (TypeError, ValueError):
        problem = f"{reward!r:.60}, not a number"
        if agent is None and isinstance(reward, list | tuple | np.ndarray):
            problem += ". If it has an entry for each agent, add env_wrappers: [agents_from_tuple]"
    raise EnvFault(index, f"{_for_agent(agent)}reward is {problem}")


def checked_flag(index: int, flag: Any, name: str, agent: Any = None) -> bool:
    """`terminated` or `truncated`. Any one number will do, and None is false."""
    value = flag
    if getattr(flag, "shape", None) is not None and math.prod(flag.shape) == 1:
        value = flag.item()
    if value is None or (isinstance(value, int | float) and not math.isnan(value)):
        return bool(value)
    problem = f"{_for_agent(agent)}{name} is {brief(flag)}, but should be one bool"
    if agent is None and isinstance(flag, list | tuple | np.ndarray):
        problem += ". Reduce it with any() or all(). If it has an entry for each agent, add env_wrappers: "
        problem += "[agents_from_tuple]"
    raise EnvFault(index, problem)


def checked_step(index: int, returned: Any) -> tuple[Any, float, bool, bool, Any]:
    """What a single env's `step` returned, with a plain reward and flags."""
    obs, reward, terminated, truncated, info = step_parts(index, returned)
    reward = checked_reward(index, reward)
    terminated = checked_flag(index, terminated, "terminated")
    truncated = checked_flag(index, truncated, "truncated")
    return obs, reward, terminated, truncated, info


def step_parts(index: int, returned: Any) -> Sequence[Any]:
    counted = isinstance(returned, tuple | list)
    if counted and len(returned) == 5:
        return returned
    problem = "step() should return (observation, reward, terminated, truncated, info), "
    problem += f"not {len(returned)} values" if counted else f"not {brief(returned)}"
    if counted and len(returned) == 4:
        problem += ". Divide the older Gym's `done` into terminated and truncated"
    if counted and len(returned) == 6:
        problem += f". {_TAKE_OUT_THE_COST}"
    raise EnvFault(index, problem)


def reset_parts(index: int, returned: Any, info_type: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], info_type)):
        raise EnvFault(index, f"reset() should return (observation, info), with a dict as info, not {brief(returned)}")
    return returned


def _for_agent(agent: Any) -> str:
    return "" if agent is None else f"for agent {agent!r}, "


def brief(value: Any) -> str:
    return f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.60}"


def has_length(values: Any, length: int) -> bool:
    try:
        return len(values) == length
    except TypeError:
        return False


def checked_rewards(ids: Sequence[int], values: Any) -> np.ndarray:
    """These envs' rewards, in an array of their own. They are checked one by one only if something is amiss."""
    try:
        rewards = np.array(values, np.float64).reshape(len(ids))
        if np.count_nonzero(np.isfinite(rewards)) == len(ids):
            return rewards
    except (TypeError, ValueError):
        pass
    return np.array([checked_reward(index, value) for index, value in zip(ids, values, strict=True)])


def checked_flags(ids: Sequence[int], values: Any, name: str) -> np.ndarray:
    """These envs' `terminated` or `truncated`, in an array of their own."""
    try:
        flags = np.array(values)
        if flags.dtype.kind == "b" and flags.ndim == 1:
            return flags
        if flags.dtype.kind in "biuf" and flags.size == len(ids) and not np.isnan(flags).any():
            return flags.ravel() != 0
    except (TypeError, ValueError):
        pass
    return np.array([checked_flag(index, value, name) for index, value in zip(ids, values, strict=True)])


def one_number(entry: Any) -> float | None:
    """None unless it is a number or a bool, or an array or a tensor of one."""
    if isinstance(entry, float):
        return entry
    try:
        value = entry.item() if hasattr(entry, "item") else entry
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def info_entry(info: Any, key: str) -> Any:
    """`info[key]`, or `ABSENT`. Where the info has no such key, `a/b` means `info["a"]["b"]`."""
    if type(info) is not dict and not isinstance(info, Mapping):  # the first test is much the faster
        return ABSENT
    entry = info.get(key, ABSENT)
    if entry is ABSENT and "/" in key:
        outer, _, rest = key.partition("/")
        return info_entry(info.get(outer), rest)
    return entry


def asked_mask(index: int, action_masks: Callable[[], Any], *, ended: bool) -> Any:
    """An env need not have a mask once its episode has ended, though a truncation bootstraps better from one."""
    try:
        return action_masks()
    except Exception as error:
        if ended:
            return None
        raise env_fault(index, METHOD, error) from error
