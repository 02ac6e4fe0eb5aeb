"""Simulators that step a whole batch of envs in one call, each kind as a Gymnasium vector env in NumPy.

A kind is told by what the object has. None of the simulators' packages is imported.
"""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ray_rl.envs.batched.base import Simulator
from ray_rl.envs.batched.functional import Functional
from ray_rl.envs.batched.pools import EnvPool, Puffer
from ray_rl.envs.batched.stateful import Stateful
from ray_rl.envs.batched.teams import Teams
from ray_rl.envs.rendering import layers_of

_KINDS = (Teams, Functional, EnvPool, Puffer, Stateful)  # the last is the most general


def as_vector_env(env: Any) -> Any:
    """A batched simulator as a vector env that takes and gives NumPy arrays, and any other env as it is.

    Nothing is reset or stepped.
    """
    kind = _kind_of(env)
    return kind(env) if kind else env


def is_batched(env: Any) -> bool:
    return isinstance(env, VectorEnv) or _kind_of(env) is not None


def _kind_of(env: Any) -> Callable[[Any], Simulator] | None:
    if isinstance(env, type) or not (hasattr(env, "reset") and hasattr(env, "step")):
        return None
    if isinstance(env, VectorEnv):
        holds_single_envs = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if holds_single_envs or any(isinstance(layer, Simulator) for layer in layers_of(env)):
            return None
    return next((kind for kind in _KINDS if kind.fits(env)), None)
