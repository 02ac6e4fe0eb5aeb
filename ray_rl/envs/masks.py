"""Finding the action masks that a single-agent env keeps outside its observation and its info.

There are two such places: an `action_masks()` method, and an observation key that a wrapper hides.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorWrapper

from ray_rl.envs.rendering import layers_of

MASK = "action_mask"  # the mask's key in an observation, in an info dict, and among a policy's columns
METHOD = "action_masks"  # sb3-contrib's name


def shows_mask(observation_space: Any) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces


def mask_in(info: Any) -> Any:
    return info.get(MASK) if isinstance(info, dict) else None


def space_of(env: Any, kind: str) -> Any:
    """The "observation" or "action" space of a single env, or of one member of a vector env."""
    return getattr(env, f"single_{kind}_space" if isinstance(env, VectorEnv) else f"{kind}_space", None)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks`. One that needs arguments is the env's own business, and one from inside a wrapper
    that changes the action space is for other actions.
    """
    if shows_mask(space_of(env, "observation")):
        return None
    for layer in wrapping_order(env):
        method = getattr(layer, METHOD, None)
        if can_call(method, arguments=0) and space_of(layer, "action") == space_of(env, "action"):
            return method
    return None


def mask_methods(envs: Sequence[Any]) -> dict[int, Callable[[], Any]]:
    """Those of the envs that have one, by index."""
    methods = {}
    for index, env in enumerate(envs):
        if method := mask_method(env):
            methods[index] = method
    return methods


def can_call(method: Any, *, arguments: int) -> bool:
    """Whether it is a function that can be called with this many arguments."""
    if not callable(method):
        return False
    try:
        inspect.signature(method).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # it is compiled, and has no signature
        return arguments == 0
    return True


def wrapping_order(env: Any) -> Iterator[Any]:
    """Gymnasium's wrappers from the outermost in, and then the env that they wrap."""
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def mask_hiders(env: Any) -> list[Any]:
    """The wrappers that take the mask out of the observation, as `FlattenObservation` does."""
    hiders = []
    for layer in layers_of(env):
        if not isinstance(layer, gym.Wrapper | VectorWrapper) or isinstance(layer.env, _MaskInInfo | _MasksInInfo):
            continue
        hides = shows_mask(space_of(layer.env, "observation")) and not shows_mask(space_of(layer, "observation"))
        if hides and space_of(layer.env, "action") == space_of(env, "action"):
            hiders.append(layer)
    return hiders


def pass_on_hidden_masks(env: Any) -> None:
    """Have the mask copied to the info, just inside each wrapper that hides it."""
    for layer in mask_hiders(env):
        layer.env = _MasksInInfo(layer.env) if isinstance(layer, VectorWrapper) else _MaskInInfo(layer.env)


class _MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, {MASK: obs[MASK]} | info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, {MASK: obs[MASK]} | info

    def __getattr__(self, name: str) -> Any:
        """The wrapper outside it may use whatever it knows that the env inside has."""
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)


class _MasksInInfo(VectorWrapper):
    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, self._with_masks(obs, info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        return obs, reward, terminated, truncated, self._with_masks(obs, info)

    def _with_masks(self, obs: Any, info: Any) -> Any:
        if isinstance(info, list):
            return [{MASK: mask} | own for mask, own in zip(obs[MASK], info, strict=True)]
        return {MASK: obs[MASK], f"_{MASK}": np.ones(self.num_envs, bool)} | info
