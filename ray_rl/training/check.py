"""From whatever config a user gives to ray_rl's settings, or else to one error that tells of all its problems."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ray_rl.algorithms import find_algorithm
from ray_rl.cluster import private
from ray_rl.config.env_object import is_env
from ray_rl.config.parse import STAND_IN
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.core.errors import ConfigError, RayRLError
from ray_rl.envs.factory import inspect_env
from ray_rl.envs.protocol import close_all
from ray_rl.envs.sole import let_go_of_idle_envs
from ray_rl.envs.source import env_source, find_env
from ray_rl.pipeline.iteration import Progress
from ray_rl.resolver.reading import read_settings, read_the_rest
from ray_rl.rllib.settings.record import Translation
from ray_rl.rllib.settings.sources import translate_config
from ray_rl.training.plan import make_plan
from ray_rl.training.stop import blank_result, unknown_stop_keys

_SOURCES = (*ENV_SETTINGS, "_env", "input")


def checked(config: Any, changes: Mapping[str, Any], *, algorithm: Any = None, partial: bool = False) -> Translation:
    """`config` with `changes`, translated. `partial` settings are for laying over a stored run's, so may lack some."""
    result = translate_config(config, changes, _default, _makes_atari, algorithm)
    if partial or not result.settings:
        if result.problems:
            raise ConfigError.of(result.problems)
        return result
    assumed = {"algorithm": algorithm} if algorithm else {}
    settings, problems = read_the_rest(assumed | result.settings, result.problems)
    if not problems:
        return result
    if settings:
        problems += _problems_with_the_env(settings, {problem.setting for problem in problems})
    for problem in problems:  # so that it points at what the user wrote
        problem.setting = result.written.get(problem.setting or "", problem.setting)
    raise ConfigError.of(problems)


def check_env_and_stop(config: Mapping[str, Any]) -> None:
    """For settings that are otherwise right. A run checks these as it starts, which in a sweep may be hours away."""
    if problems := list(_problems_with_the_env(read_settings(config), set())):
        raise ConfigError.of(problems)


def _default(algorithm: Any, name: str) -> Any:
    try:
        return find_algorithm(algorithm).settings_type.model_fields[name].default
    except ConfigError:  # validation will say so
        return None


def _makes_atari(env: Any, env_config: Any) -> bool:
    """Whether a function or a wrapper class gives one of ALE's games in raw frames. Only making the env can tell."""
    if env is None or not isinstance(env_config, dict | None) or not find_spec("ale_py"):
        return False
    if is_env(env):
        return _gives_raw_frames(env)
    with suppress(RayRLError):  # a run tells of it as it starts
        source = find_env(env, env_config or {}, private.registered_env)
        creator = source.creator
        if isinstance(creator, EnvSpec) or (isinstance(creator, type) and not issubclass(creator, gym.Wrapper)):
            return False
        made = source.make(0, 0)
        try:
            return _gives_raw_frames(made)
        finally:
            close_all([made])
    return False


def _gives_raw_frames(env: Any) -> bool:
    if not (isinstance(env, gym.Env) and hasattr(env.unwrapped, "ale")):
        return False
    frames = env.unwrapped.observation_space
    return env.observation_space == frames and len(frames.shape or ()) == 3


def _problems_with_the_env(settings: Settings, wrong: set[str | None]) -> Iterator[ConfigError]:
    """What a run would find wrong with `env`, `input` or `stop`, where the other problems cannot be the cause."""
    lacks_a_source = STAND_IN in (settings.env, getattr(settings, "input", None))
    if lacks_a_source or any((name or "").startswith(_SOURCES) for name in wrong):
        return
    try:
        if type(settings) is Settings:  # the algorithm is unknown
            inspect_env(env_source(settings, private.registered_env, settings.num_env_runners))
            return
        plan = make_plan(settings, private.registered_env)
    except RayRLError as error:
        if isinstance(error, ConfigError) and (error.setting or "").startswith(("env", "input")):
            yield error
        return
    finally:
        let_go_of_idle_envs()
    if not (settings.callbacks or "callbacks" in wrong):
        keys = [key for key in settings.stop if not key.startswith(("evaluation/", "learners/"))]
        yield from unknown_stop_keys(keys, blank_result(plan, Progress()))
