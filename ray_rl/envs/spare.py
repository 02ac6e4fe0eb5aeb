"""One env that no runner steps, for code that needs an env's methods where there is no runner."""

from contextlib import closing
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.envs.factory import first_reset_error, make_envs
from ray_rl.envs.protocol import Envs
from ray_rl.envs.source import EnvSource


class SpareEnv:
    """It is made and reset when first used. Of a vector env that holds single ones, it is one member."""

    def __init__(self, source: EnvSource | None) -> None:
        self._source = source
        self._envs: Envs | None = None

    @property
    def envs(self) -> Envs:
        if self._envs is None:
            self._envs = self._make()
        return self._envs

    @property
    def env(self) -> Any:
        return self.envs.instances[0]

    def close(self) -> None:
        if self._envs is not None:
            self._envs.close()
            self._envs = None

    def _make(self) -> Envs:
        source = self._source
        if source is None:
            raise ConfigError("the algorithm asks for an env, but this run has none. Give it one.", "env")
        envs = make_envs(lambda _: _one_member(source.make(0, 0)), 1, source.name)
        try:
            envs.reset([0], seeds=[0])
            envs.receive()
        except EnvFault as fault:
            envs.close()
            raise first_reset_error(source, fault) from fault.__cause__
        return envs


def _one_member(env: Any) -> Any:
    if not (isinstance(env, VectorEnv) and isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)):
        return env
    with closing(env):
        make = env.unwrapped.env_fns[0]
    return make()
