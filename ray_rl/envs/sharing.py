"""Keeping one env object from being stepped as two envs, whose episodes would run into each other."""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from gymnasium.vector import SyncVectorEnv

from ray_rl.core.errors import ConfigError
from ray_rl.envs.rendering import layers_of


class Claim:
    """The sole use, in this process, of some envs and all that they wrap. It ends when released or dropped."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._layers: list[Any] = []  # kept alive, so that no other object gets one of their ids

    def add(self, env: Any) -> None:
        layers = list(layers_of(env))
        taken = [layer for layer in layers if id(layer) in _claims] or _repeated_members(layers)
        if taken:
            raise ConfigError(
                f"{self._name} gave a {type(taken[0]).__name__} that is already in use as another env, and the two "
                "would step each other's episodes. Make a new env on each call. If there can be only one, set "
                "num_env_runners: 0 and num_envs_per_env_runner: 1, and close the trainer before you evaluate.",
                "env",
            )
        self._layers += layers
        _claims.update(dict.fromkeys(map(id, layers), self))

    def release(self) -> None:
        for layer in self._layers:
            _claims.pop(id(layer), None)
        self._layers = []


_claims: WeakValueDictionary[int, Claim] = WeakValueDictionary()  # by the id of each env and wrapper


def _repeated_members(layers: Sequence[Any]) -> list[Any]:
    """The envs that a vector env among these layers holds more than once."""
    members = []
    for layer in layers:
        if isinstance(layer, SyncVectorEnv):
            members += [env.unwrapped for env in layer.envs]
    counts = Counter(map(id, members))
    return [member for member in members if counts[id(member)] > 1]
