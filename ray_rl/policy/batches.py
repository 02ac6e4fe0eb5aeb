"""Reading and checking the arguments of `Policy.act_batch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.config.column_names import by_position, cells_of, columns_of, is_by_name
from ray_rl.core import Tree, tree
from ray_rl.core.errors import SpecError
from ray_rl.core.stacked import Stacked
from ray_rl.envs.returned import brief, checked_flags, checked_rewards, has_length


def observation_of(space: Any, observation: Any) -> Any:
    """From an observation, or from a table's row."""
    try:
        return by_position(space, observation)
    except ValueError as problem:
        raise SpecError(f"the observation {problem}.") from None


def observation_rows(space: Any, observations: Any) -> Sequence[Any]:
    """From a list of observations, a vector env's arrays, or a table's columns."""
    if is_by_name(space, observations):
        observations = _from_table(space, observations)
    elif columns_of(space) and isinstance(observations, list):
        observations = [observation_of(space, each) for each in observations]
    try:
        arrays = _arrays(space, observations)
        rows = observations if arrays is None else Stacked(arrays)
        lengths = {len(rows), *map(len, tree.leaves(rows.arrays if isinstance(rows, Stacked) else ()))}
    except (TypeError, ValueError, IndexError):
        raise SpecError(
            f"observations should be a list of observations, or a vector env's arrays, not {brief(observations)}. "
            "For one observation, use act."
        ) from None
    if len(lengths) > 1:
        raise SpecError(f"the observations' arrays should have one length, but have {sorted(lengths)}.")
    if not len(rows):
        raise SpecError("observations is empty.")
    return rows


def _from_table(space: Any, table: Any) -> Tree:
    try:
        columns = list(map(np.asarray, cells_of(space, table)))
    except ValueError as problem:
        raise SpecError(f"the table of observations {problem}.") from None
    try:
        columns = [np.array(each.tolist()) if each.dtype.hasobject else each for each in columns]  # cells may be lists
        if isinstance(space, spaces.Tuple):
            return tuple(each.reshape(len(each), *part.shape) for part, each in zip(space, columns, strict=True))
        joined = np.column_stack([each.reshape(len(each), -1) for each in columns])
        return joined.reshape(len(joined), *space.shape)
    except (TypeError, ValueError):
        raise SpecError(
            f"the columns {', '.join(columns_of(space)):.300} should have a cell for each observation, and together "
            f"fit {space}. For one observation, use act."
        ) from None


def _arrays(space: Any, values: Any) -> Tree | None:
    """None unless the values are nested like the space, with the rows innermost."""
    if isinstance(space, spaces.Dict):
        if not isinstance(values, Mapping):
            return None
        return {key: _arrays(inner, values[key]) for key, inner in space.spaces.items() if key in values}
    if isinstance(space, spaces.Tuple):
        if not (isinstance(values, tuple) and len(values) == len(space)):
            return None
        parts = tuple(map(_arrays, space.spaces, values))
        return None if any(part is None for part in parts) else parts
    if isinstance(space, spaces.Text):
        return np.array(values, object)
    is_rows = isinstance(values, tuple) or isinstance(space, spaces.Sequence)
    return None if is_rows else _array_or_none(values)


def _array_or_none(values: Any) -> np.ndarray | None:
    try:
        return np.asarray(values)
    except ValueError:  # the rows differ, and reading them one by one finds which is wrong
        return None


def mask_rows(masks: Any, count: int) -> Sequence[Any]:
    if masks is None:
        return [None] * count
    if isinstance(masks, Mapping):
        masks = Stacked(tree.apply(np.asarray, dict(masks)))
    _require_one_each("masks", masks, count)
    return Stacked(masks) if isinstance(masks, np.ndarray) and not masks.dtype.hasobject else masks


def first_flags(first: Any, state: Any, count: int) -> np.ndarray:
    """Which rows start an episode."""
    if first is None:
        return np.full(count, state is None)
    _require_one_each("first", first, count)
    return checked_flags(range(count), first, "first") | (state is None)


def state_rows(state: Any, first: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """A copy, with `initial` in the rows that start an episode."""
    shape = len(first), len(initial)
    if state is None:
        return np.broadcast_to(initial, shape)
    try:
        rows = np.array(state, initial.dtype)
    except (TypeError, ValueError):
        rows = np.zeros(0)
    if rows.shape != shape:
        raise SpecError(
            f"state should have the shape {shape}, with a row of this policy's last step.state for each observation, "
            f"but is {rows.shape if rows.size else brief(state)}."
        )
    rows[first] = initial
    if (broken := np.isnan(rows).any(1)).any():
        raise SpecError(f"in row {broken.argmax()}, the state contains NaN.")
    return rows


def reward_rows(rewards: Any, first: np.ndarray) -> np.ndarray:
    """For a policy that reads them. An episode's first step has earned nothing, whatever is given."""
    if first.all():
        return np.zeros(len(first))
    if rewards is None:
        raise SpecError(
            "this policy reads rewards (lstm_use_prev_reward), so pass rewards=, with what each previous action earned."
        )
    _require_one_each("rewards", rewards, len(first))
    return checked_rewards(range(len(first)), np.where(first, 0.0, rewards))


def _require_one_each(name: str, values: Any, count: int) -> None:
    if not has_length(values, count):
        raise SpecError(f"{name} should have an entry for each of the {count} observations, but is {brief(values)}.")
