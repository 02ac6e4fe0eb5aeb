"""One env that no runner steps, for code that needs an env's methods where there is no runner."""

from contextlib import closing
from functools import cached_property
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ray_rl.core.errors import ConfigError, EnvFault
from ray_rl.envs.factory import first_reset_error, make_envs
from ray_rl.envs.protocol import Envs
from ray_rl.envs.sharing import Claim
from ray_rl.envs.source import EnvSource


class SpareEnv:
    """It is made and reset when first used. Of a vector env that holds single ones, it is one member.

    Where there can be only one env, and a runner has it, it is that one, and is neither reset nor closed here.
    """

    def __init__(self, source: EnvSource | None) -> None:
        self._source = source
        self.envs: Envs | None = None  # the env as runners reach theirs, once it has been made

    @cached_property
    def env(self) -> Any:
        source = self._source
        if source is None:
            raise ConfigError("the algorithm asks for an env, but this run has none. Give it one.", "env")
        sole = source.sole
        env = _own_member(source) if sole else _one_member(source.make(0, 0))
        if sole.is_in_play if sole else _is_in_use(env):
            return env
        self.envs = make_envs(lambda _: env, 1, source.name)
        try:
            self.envs.reset([0], seeds=[0])
            self.envs.receive()
        except EnvFault as fault:
            self.close()
            raise first_reset_error(source, fault) from fault.__cause__
        return env

    def close(self) -> None:
        if self.envs is not None:
            self.envs.close()
            self.envs = None


def _is_in_use(env: Any) -> bool:
    claim = Claim("")
    try:
        claim.add(env)
    except ConfigError:
        return True
    claim.release()
    return False


def _own_member(source: EnvSource) -> Any:
    """Of an env that exists only once, so that no further member may be made."""
    env = source.make(0, 0)
    if not isinstance(env, VectorEnv):
        return env
    if isinstance(env.unwrapped, AsyncVectorEnv):
        raise ConfigError(
            f"the algorithm asks for one of the envs in {source.name}, but they are in other processes, and no more "
            "may be made. Give a SyncVectorEnv, or a function that makes the vector env.",
            "env",
        )
    return env.unwrapped.envs[0] if isinstance(env.unwrapped, SyncVectorEnv) else env


def _one_member(env: Any) -> Any:
    if not (isinstance(env, VectorEnv) and isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)):
        return env
    with closing(env):
        make = next(iter(env.unwrapped.env_fns))
    return make()
