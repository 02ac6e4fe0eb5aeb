"""The `cost_from_step` preset, for envs whose `step` returns a cost as Safety-Gymnasium's do."""

from typing import Any

import gymnasium as gym

from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.envs.returned import STEP_WITH_COST, brief

_ADDED_BY_MAKE = (gym.wrappers.PassiveEnvChecker, gym.wrappers.TimeLimit)


class _CostInInfo(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, key: str) -> None:
        super().__init__(env)
        self._key = key

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        returned: Any = self.env.step(action)
        if not isinstance(returned, tuple | list) or len(returned) != 6:
            given = f"{len(returned)} values" if isinstance(returned, tuple | list) else brief(returned)
            raise EnvFault(0, f"with cost_from_step, step() should return {STEP_WITH_COST}, not {given}")
        obs, reward, cost, terminated, truncated, info = returned
        return obs, reward, terminated, truncated, {**info, self._key: cost}


def cost_from_step(env: Any, key: str = "cost") -> Any:
    """For a `step` that returns `(observation, reward, cost, terminated, truncated, info)`, as Safety-Gymnasium's does.
    The cost goes into the info under `key`, for `constraints`. Put it first among the wrappers.
    """
    if not isinstance(env, gym.Env):
        raise ConfigError(f"is for a Gymnasium env, not for {env!r:.60}.")
    # `gymnasium.make` adds wrappers that unpack five values, so the cost has to be taken out beneath the innermost.
    holder = None
    layer = env
    while isinstance(layer, gym.Wrapper):
        if type(layer) in _ADDED_BY_MAKE:
            holder = layer
        layer = layer.env
    if holder is None:
        return _CostInInfo(env, key)
    holder.env = _CostInInfo(holder.env, key)
    return env
