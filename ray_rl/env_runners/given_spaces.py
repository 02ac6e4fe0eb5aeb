"""Holding an env to `observation_space` and `action_space`, and to what a plan that has not seen it assumed."""

from functools import partial
from typing import Any

from ray_rl.config import run_defaults
from ray_rl.core.errors import ConfigError
from ray_rl.envs.factory import EnvInfo, describe
from ray_rl.envs.protocol import Envs
from ray_rl.envs.source import EnvSource
from ray_rl.modules.module_spec import space_mismatch


class NotAsAssumed(ConfigError):
    """Its spaces do not say enough about the env, so the run has to be planned again from the env itself."""


def require_the_given_spaces(given: tuple[Any, Any], env: EnvInfo) -> tuple[Any, Any]:
    """The spaces to use for a single agent. Either of the `given` may be None."""
    found = env.spaces[None]
    declared = env.declared_observations, found[1]
    if space_mismatch(given, found) and (mismatch := space_mismatch(given, declared, "the config", env.source.name)):
        setting = "observation_space" if space_mismatch((given[0], None), declared) else "action_space"
        raise ConfigError(
            f"{setting} disagrees with the env: {mismatch}. Give the spaces of one env, after env_wrappers, or leave "
            "them out.",
            setting,
        )
    if given[0] is None or space_mismatch(given, found):
        return found
    return given[0], found[1]


def check_assumptions(source: EnvSource, envs: Envs) -> None:
    if source.assumed_spaces:
        envs.beside(partial(_check, source))


def _check(source: EnvSource, envs: Envs, first: int) -> None:
    if first:
        return
    env = describe(source, envs)
    if env.multi_agent:
        raise NotAsAssumed(f"{source.name} has several agents")
    assert source.assumed_spaces
    used = require_the_given_spaces(source.assumed_spaces, env)
    surprises = {
        "is a vector env": env.vector_size,
        "has action masks": env.masks_in_info,
        "keeps running statistics": env.running_statistics,
        "has codes among its observations": space_mismatch(used, source.assumed_spaces),
        "has a long time limit": env.time_limit >= run_defaults.evaluation_max_episode_steps(0),
    }
    for what, is_so in surprises.items():
        if is_so:
            raise NotAsAssumed(f"{source.name} {what}")
