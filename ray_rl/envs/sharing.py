"""Keeping one env object from being stepped as two envs, whose episodes would run into each other."""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from gymnasium.vector import SyncVectorEnv

from ray_rl.core.errors import ConfigError
from ray_rl.envs.rendering import layers_of


class Claim:
    """The sole use, in this process, of some envs and all that they wrap. It ends when released or dropped.

    Those who take turns on an env that exists only once share their claims.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_shared = False
        self.owns = True  # otherwise the envs outlive it, and are not to be closed with it
        self._layers: list[Any] = []  # kept alive, so that no other object gets one of their ids

    def add(self, env: Any, *, shared: bool = False) -> None:
        layers = list(layers_of(env))
        claimed = [(layer, claim) for layer in layers if (claim := _claims.get(id(layer)))]
        taken = [layer for layer, claim in claimed if not (shared and claim._is_shared)] or _repeated_members(layers)
        if taken:
            raise already_in_use(self._name, taken[0])
        self._layers += layers
        self._is_shared = shared
        for layer in layers:
            _claims.setdefault(id(layer), self)

    def release(self) -> None:
        for layer in self._layers:
            if _claims.get(id(layer)) is self:
                del _claims[id(layer)]
        self._layers = []


_claims: WeakValueDictionary[int, Claim] = WeakValueDictionary()  # by the id of each env and wrapper


def already_in_use(name: str, env: Any) -> ConfigError:
    return ConfigError(
        f"{name} gave a {type(env).__name__} that is already in use as another env, and the two would step each "
        "other's episodes. Make a new env on each call. If there can be only one, give the env itself as env, or set "
        "make_env_once: true.",
        "env",
    )


def _repeated_members(layers: Sequence[Any]) -> list[Any]:
    """The envs that a vector env among these layers holds more than once."""
    members = []
    for layer in layers:
        if isinstance(layer, SyncVectorEnv):
            members += [env.unwrapped for env in layer.envs]
    counts = Counter(map(id, members))
    return [member for member in members if counts[id(member)] > 1]
