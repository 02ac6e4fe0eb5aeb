"""Getting to know a pool's env without making one that is not needed, and what an env that exists once rules out."""

from dataclasses import replace

from ray_rl.config.env_object import EnvObject
from ray_rl.config.needs import no_effect
from ray_rl.config.parse import evaluation_settings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.core.errors import ConfigError, warn_once
from ray_rl.env_runners.given_spaces import require_the_given_spaces
from ray_rl.envs.factory import EnvInfo, inspect_env
from ray_rl.envs.rendering import HUMAN, RGB
from ray_rl.envs.sole import are_same
from ray_rl.envs.source import EnvSource, Registry, env_source
from ray_rl.pipeline.choice import Pipeline


def training_env(settings: Settings, registry: Registry, *, may_assume: bool = True) -> EnvInfo:
    """With the spaces given, an env is made here only for a runner in this process, which then goes on with it.

    Any other runner's is assumed to be a plain env of one agent. The runner checks that, and may ask for another plan.
    """
    steps_envs = Pipeline.of(settings).source.steps_envs
    source = _source(settings, settings, registry, settings.num_env_runners)
    if source.once:
        _refuse_env_config(settings, "")
    if source.once and steps_envs:
        _check_sole_training(settings, source.name)
    given = settings.observation_space, settings.action_space
    if steps_envs:
        worker = _worker_in_this_process(settings, settings.num_env_runners)
    else:
        worker = _worker_in_this_process(settings, settings.evaluation_num_env_runners)
    has_agents = settings.self_play or settings.given("multiagent")
    is_assumed = may_assume and steps_envs and worker is None and not (source.once or has_agents)
    if is_assumed and _has_spaces(settings) and settings.gym_env_vectorize_mode != "vector_entry_point":
        return EnvInfo(replace(source, assumed_spaces=given), {None: given}, {}, masks_in_info=False)

    env = inspect_env(source, kept_for=worker if _has_spaces(settings) else None)
    if not settings.given("observation_space", "action_space"):
        return env
    if env.multi_agent:
        warn_once(
            f"{source.name} has several agents, whose spaces are read from it. To give a policy's, put "
            "observation_space and action_space in its entry of multiagent.policies."
        )
        return env
    return replace(env, spaces={None: require_the_given_spaces(given, env)})


def inspect_evaluation_env(settings: Settings, registry: Registry) -> EnvInfo:
    pool = evaluation_settings(settings)
    source = _source(settings, pool, registry, settings.evaluation_num_env_runners)
    if source.once:
        _refuse_env_config(pool, "evaluation_config.")
    worker = _worker_in_this_process(settings, settings.evaluation_num_env_runners)
    return inspect_env(source, kept_for=worker if _has_spaces(settings) else None)


def _has_spaces(settings: Settings) -> bool:
    return settings.observation_space is not None and settings.action_space is not None


def _source(settings: Settings, pool: RunnerSettings, registry: Registry, runners: int) -> EnvSource:
    """An env that is made here and used later must be able to render for whichever pool gets it."""
    pools = settings, evaluation_settings(settings)
    modes = []
    if any(each.record_env for each in pools):
        modes = [RGB]
    elif any(each.render_env for each in pools):
        modes = [RGB, HUMAN]
    return replace(env_source(pool, registry, runners), shared_render_modes=modes)


def _worker_in_this_process(settings: Settings, runners: int) -> int | None:
    """The `worker_index` of a pool's first runner, if its envs are in this process."""
    if settings.gym_env_vectorize_mode != "sync" or (runners and not settings.local_mode):
        return None
    return min(runners, 1)


def _refuse_env_config(pool: RunnerSettings, prefix: str) -> None:
    if isinstance(pool.env, EnvObject) and pool.env_config:
        raise no_effect("env_config", f"env is {pool.env}, which has been made already", f"{prefix}env_config")


def _refuse_a_second_env(settings: Settings) -> None:
    pool = evaluation_settings(settings)
    if pool.make_env_once and pool.env == settings.env and not are_same(pool.env_config, settings.env_config):
        raise ConfigError(
            "evaluation_config.env_config needs a second env, but make_env_once allows one. Leave it out or, if there "
            "can be two, give evaluation_config make_env_once: false.",
            "evaluation_config.env_config",
        )


def _check_sole_training(settings: Settings, name: str) -> None:
    _refuse_a_second_env(settings)
    if settings.num_env_runners:
        raise only_in_the_driver("num_env_runners", name)
    if settings.gym_env_vectorize_mode != "sync":
        raise ConfigError(
            f"gym_env_vectorize_mode cannot be {settings.gym_env_vectorize_mode}: there is only one {name}, and the "
            "driver steps it.",
            "gym_env_vectorize_mode",
        )
    shards = Pipeline.of(settings).store.shards().count
    if getattr(settings, "hindsight", None) and shards and not settings.local_mode:
        raise only_in_the_driver("num_replay_buffer_shards", f"{name}, whose rewards hindsight asks for")


def only_in_the_driver(setting: str, name: str) -> ConfigError:
    return ConfigError(f"{setting} must be 0: there is only one {name}, and it stays in the driver.", setting)
