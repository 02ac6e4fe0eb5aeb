"""Reading a vector env's observations, and the final ones of the members that it has reset within a step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from ray_rl.core import Tree, tree
from ray_rl.core.errors import EnvFault, summary
from ray_rl.core.stacked import Stacked
from ray_rl.envs.returned import brief, has_length

FINAL_KEYS = ("final_obs", "final_observation")  # the second is that of Gymnasium before 1.0
_ARRAY_SPACES = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class ObservationReader:
    def __init__(self, env: VectorEnv) -> None:
        self._env = env
        self._size = env.num_envs
        self._spaces = _nested(env.single_observation_space)
        self._in_arrays = all(isinstance(space, _ARRAY_SPACES) for space in tree.leaves(self._spaces))

    def read(self, obs: Any, name: str = "the observation") -> Sequence[Any]:
        """Each member's. They may share the vector env's memory."""
        try:
            if not self._in_arrays:
                return self._one_each(name, list(iterate(self._env.observation_space, obs)))
            return Stacked(tree.apply(lambda _, values: np.asarray(self._one_each(name, values)), self._spaces, obs))
        except (LookupError, TypeError, ValueError) as error:
            raise EnvFault(0, f"the observations do not fit the vector env's space: {summary(error)}") from None

    def finals_in(self, info: Any) -> Sequence[Any] | None:
        """They come as a whole batch of observations, or as one object for each member that has ended."""
        if not isinstance(info, Mapping):
            finals = [next((own[key] for key in FINAL_KEYS if key in own), None) for own in info]
            return finals if any(each is not None for each in finals) else None
        key = next((key for key in FINAL_KEYS if key in info), None)
        if key is None:
            return None
        given = info[key]
        is_one_each = isinstance(given, list) or (isinstance(given, np.ndarray) and given.dtype.hasobject)
        name = f"info[{key!r}]"
        return self._one_each(name, given) if is_one_each else self.read(given, name)

    def _one_each(self, name: str, values: Any) -> Any:
        require_one_each(name, values, self._size)
        return values


def require_one_each(name: str, values: Any, size: int) -> None:
    if not has_length(values, size):
        raise EnvFault(0, f"{name} should have an entry for each of {size} envs, but is {brief(values)}")


def copied(values: Sequence[Any]) -> Sequence[Any]:
    """A copy that stays as it is when the vector env writes over its arrays."""
    return Stacked(tree.apply(np.copy, values.arrays)) if isinstance(values, Stacked) else list(values)


def where(flags: np.ndarray, flagged: Sequence[Any], others: Sequence[Any]) -> Sequence[Any]:
    """Each member's value from `flagged` if it has the flag, and otherwise from `others`."""
    if isinstance(flagged, Stacked) and isinstance(others, Stacked):
        merged: Any = copied(others)
        tree.assign(merged.arrays, flags, flagged[flags])
        return merged
    return [flagged[index] if flag else others[index] for index, flag in enumerate(flags.tolist())]


def _nested(space: Any) -> Tree:
    if isinstance(space, spaces.Dict):
        return {key: _nested(inner) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_nested, space.spaces))
    return space
