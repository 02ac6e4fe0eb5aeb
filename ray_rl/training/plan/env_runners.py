"""From the settings to the values that a pool of env runners uses."""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

from ray_rl.algorithms import find_algorithm
from ray_rl.config import limits, run_defaults, stored
from ray_rl.config.needs import no_effect
from ray_rl.config.parse import evaluation_settings
from ray_rl.config.self_play import MAIN, PAST
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.core.errors import ConfigError
from ray_rl.core.machine import cpu_count
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.evaluation.contestant import AgentTable
from ray_rl.env_runners.evaluation.scenarios import Scenarios
from ray_rl.env_runners.evaluation.selection import Selection
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.env_runners.sampling.scripted import RANDOM_PLAYER
from ray_rl.envs.concurrent.crew import Patience
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.native import NativeVector
from ray_rl.envs.source import Registry
from ray_rl.modules.acting import GpuUse
from ray_rl.modules.module_spec import ModuleSpec, space_mismatch
from ray_rl.modules.spaces.masks import mask_source
from ray_rl.pipeline.choice import Pipeline
from ray_rl.rllib.callback_setting import find_callbacks
from ray_rl.rllib.runner_hooks import MakeRunnerCallbacks
from ray_rl.training.plan.entries import scripted_players
from ray_rl.training.plan.env_info import inspect_evaluation_env, only_in_the_driver
from ray_rl.training.plan.mapping import ResolvedMapping, check_fit, resolve_mapping, self_play_mapping
from ray_rl.training.plan.memory import check_memory
from ray_rl.training.results import check_info_metrics


def env_runner_spec(
    settings: Settings,
    pool: RunnerSettings,
    env: EnvInfo,
    mapping: ResolvedMapping,
    module_specs: dict[str, ModuleSpec],
    trained: dict[str, Settings],
) -> EnvRunnerSpec:
    """`trained` has the own settings of each policy that learns. A pool with none evaluates."""
    check_info_metrics(settings.measured)
    algorithm = find_algorithm(settings.algorithm)
    num_envs = _num_envs(settings, pool, env, training=bool(trained))
    whole_episodes = bool(trained) and settings.batch_mode == "complete_episodes"
    if whole_episodes and env.vector_size:
        problem = f"{env.source.name} is a vector env, whose members cannot wait for each other's episodes to end"
        raise ConfigError(f"batch_mode cannot be complete_episodes: {problem}.", "batch_mode")
    scripted = scripted_players(settings)
    in_play = set().union(*mapping.policies_of.values())
    opponents = [name for name in scripted if name in in_play]
    if settings.self_play and trained:  # the named opponents are evaluation's
        module_specs = {MAIN: module_specs[MAIN]}
        scripted = {}
        opponents = [PAST]
    elif settings.self_play:
        opponents = list(settings.self_play.evaluated_against)
    learning = settings.multiagent.policies_to_train or list(module_specs)
    frozen = [name for name in module_specs if name not in learning]
    seed = pool.seed
    if seed is None:
        seed = settings.seed or 0
    spec = EnvRunnerSpec(
        env=env.source,
        num_envs=num_envs,
        in_lockstep=bool(env.vector_size),
        seed=seed,
        scenarios=Scenarios(seed, _listed_scenarios(settings)),
        module_specs=module_specs,
        trained=list(trained),
        policy_mapping=mapping.rule,
        policies_of=mapping.policies_of,
        info_metrics=settings.measured,
        framework=settings.framework,
        max_episode_steps=_max_episode_steps(settings, pool, env),
        record_interval_s=settings.record_interval_s,
        fragment_spec=Pipeline.of(settings).store.fragment_spec(),
        explore=pool.explore,
        use_memory=pool.use_memory,
        record_env=pool.record_env,
        selection=Selection(pool.record_select, pool.record_episodes, {*opponents, *frozen}),
        record_fps=pool.record_fps or env.frame_rate,
        render_env=pool.render_env,
        callbacks=find_callbacks(settings.callbacks),
        make_hooks=MakeRunnerCallbacks(stored.to_json(settings.as_dict())),
        explorations={name: algorithm(own).exploration_spec() for name, own in trained.items()},
        whole_episodes=whole_episodes,
        clip_rewards=_clip_rewards(settings, env),
        gpu=_gpu_use(settings, pool, settings.num_env_runners if trained else settings.evaluation_num_env_runners),
        scripted=scripted,
        opponents=opponents,
        seats=list(env.spaces) if settings.self_play else (),
        native=_native_vector(settings, env, num_envs) if trained else None,
        concurrent=_patience(settings, pool, env, num_envs),
        external=settings.external_env if trained else None,
    )
    if trained:
        _check_env_count(settings, spec)
    check_memory(settings, spec, env, mapping, trained)
    return spec


def _listed_scenarios(settings: Settings) -> tuple[Scenario, ...]:
    items = settings.evaluation_scenarios or ()
    return tuple(Scenario(item) if isinstance(item, int) else Scenario(**item) for item in items)


def _num_envs(settings: Settings, pool: RunnerSettings, env: EnvInfo, *, training: bool) -> int:
    """Those of each runner."""
    asked = pool.num_envs_per_env_runner
    inherited = not training and "num_envs_per_env_runner" not in settings.evaluation_config
    if env.vector_size:
        if asked not in (None, env.vector_size) and not inherited:
            raise ConfigError(
                f"num_envs_per_env_runner is {asked}, but {env.source.name} is a vector env of {env.vector_size}.",
                "num_envs_per_env_runner",
            )
        return env.vector_size
    if env.source.once:
        if asked not in (None, 1) and not inherited:
            problem = f"num_envs_per_env_runner is {asked}, but there is only one {env.source.name}."
            raise ConfigError(problem, "num_envs_per_env_runner")
        return 1
    num_envs = asked or run_defaults.ENVS_PER_RUNNER
    if training:
        return num_envs
    episodes = math.ceil(settings.evaluation_duration / max(settings.evaluation_num_env_runners, 1))
    return min(num_envs, episodes)


def _clip_rewards(settings: Settings, env: EnvInfo) -> bool | float:
    if settings.clip_rewards is None:
        return run_defaults.clip_rewards(atari_preset=env.source.uses("atari"))
    return settings.clip_rewards


def _max_episode_steps(settings: Settings, pool: RunnerSettings, env: EnvInfo) -> int:
    time_limit = pool.horizon or env.time_limit
    return settings.evaluation_max_episode_steps or run_defaults.evaluation_max_episode_steps(time_limit)


def _native_vector(settings: Settings, env: EnvInfo, size: int) -> NativeVector | None:
    if settings.gym_env_vectorize_mode != "vector_entry_point":
        return None
    for name in ("record_env", "render_env"):
        if getattr(settings, name):
            problem = f"a native vector env cannot render one of its envs. Put {name} in evaluation_config."
            raise ConfigError(problem, name)
    if settings.batch_mode == "complete_episodes":
        problem = "a native vector env's members cannot wait for each other's episodes to end"
        raise ConfigError(f"batch_mode cannot be complete_episodes: {problem}.", "batch_mode")
    in_driver = settings.local_mode or not settings.num_env_runners
    threads = cpu_count() if in_driver else math.ceil(settings.num_cpus_per_env_runner or 1)
    native = NativeVector(env.source, size, threads)
    with closing(replace(native, size=1).make()) as trial:
        spaces = trial.single_observation_space, trial.single_action_space
    if mismatch := space_mismatch(spaces, env.spaces[None], "its native vector env", "the single env"):
        raise ConfigError(f"{env.source.name} cannot use vector_entry_point: {mismatch}.", "gym_env_vectorize_mode")
    return native


def _patience(settings: Settings, pool: RunnerSettings, env: EnvInfo, num_envs: int) -> Patience | None:
    """For envs that step at the same time."""
    if settings.gym_env_vectorize_mode != "async" or env.source.once:
        return None
    if env.vector_size:
        raise ConfigError(
            f"gym_env_vectorize_mode is async, but {env.source.name} is a vector env, which steps its members itself. "
            "Have env give one of its members, or leave the mode out.",
            "gym_env_vectorize_mode",
        )
    if num_envs > limits.CONCURRENT_ENVS:
        raise ConfigError(
            f"num_envs_per_env_runner is {num_envs:,}, and with gym_env_vectorize_mode: async the limit is "
            f"{limits.CONCURRENT_ENVS}, since each env has a process. For more envs, raise num_env_runners.",
            "num_envs_per_env_runner",
        )
    return Patience(
        step_s=pool.sample_timeout_s,
        start_s=settings.actor_start_timeout_s or pool.sample_timeout_s,
        failures=settings.num_consecutive_failures_tolerance,
    )


def _gpu_use(settings: Settings, pool: RunnerSettings, num_runners: int) -> GpuUse:
    """A runner acts on a GPU of its own, and may borrow the learner's if the two are in one process."""
    if pool.num_gpus_per_env_runner:
        return GpuUse.ALWAYS
    beside_learner = settings.local_mode or not (num_runners or settings.num_learners)
    return GpuUse.IF_LARGE if settings.num_gpus and beside_learner else GpuUse.NEVER


def _check_env_count(settings: Settings, runners: EnvRunnerSpec) -> None:
    envs = runners.num_envs * max(settings.num_env_runners, 1)
    if envs > limits.ENVS:
        problem = f"num_env_runners times num_envs_per_env_runner is {envs:,}, and the limit is {limits.ENVS:,}."
        raise ConfigError(problem, "num_envs_per_env_runner")


def plan_evaluation(
    settings: Settings,
    module_specs: dict[str, ModuleSpec],
    registry: Registry,
    env: EnvInfo | None = None,
    mapping: ResolvedMapping | None = None,
) -> tuple[EnvRunnerSpec, ResolvedMapping]:
    """`env` and `mapping` are the training pool's, where evaluation has the same.

    Without `module_specs` the pool is for contestants alone, and `random` holds their places.
    """
    pool = evaluation_settings(settings)
    env = env or inspect_evaluation_env(settings, registry)
    if env.source.once and settings.evaluation_num_env_runners:
        raise only_in_the_driver("evaluation_num_env_runners", env.source.name)
    if settings.self_play:
        mapping = self_play_mapping(env, list(settings.policy_entries))
    elif mapping is None:
        by_spaces = pool.multiagent.policies is None and pool.multiagent.policy_mapping_fn is None
        like = module_specs if by_spaces else None
        names = [*module_specs, *scripted_players(settings)] if module_specs else list(settings.policy_entries)
        mapping = resolve_mapping(pool, env, names, settings.evaluation_num_env_runners, like)
    may_remember = any(each.model.recurrent or each.rl_module for each in module_specs.values())
    if not (pool.use_memory or may_remember):
        raise no_effect("use_memory", "no policy is recurrent", "evaluation_config.use_memory")
    module_specs = {name: with_masks_of(env, each) for name, each in module_specs.items()}
    check_fit(module_specs, env, mapping, f"{env.source.name}, to evaluate on,")
    spec = env_runner_spec(settings, pool, env, mapping, module_specs, trained={})
    return spec if module_specs else _with_random_players(spec), mapping


def _with_random_players(spec: EnvRunnerSpec) -> EnvRunnerSpec:
    vacant = [name for names in spec.policies_of.values() for name in names if name not in spec.scripted]
    scripted = spec.scripted | dict.fromkeys(vacant, RANDOM_PLAYER)
    return replace(spec, scripted=scripted, policy_mapping=mapping_without_modules(spec))


def mapping_without_modules(spec: EnvRunnerSpec) -> Any:
    """The pool's policy mapping, in a form that does not ask its modules for their spaces."""
    if spec.policy_mapping is not None:
        return spec.policy_mapping
    table = {agent: names[0] for agent, names in spec.policies_of.items()}
    return AgentTable(table, default=next(iter(table.values())))


def with_masks_of(env: EnvInfo, module_spec: ModuleSpec) -> ModuleSpec:
    """The masks in an env's info apply even to a policy that learned without them, as from a dataset."""
    source = mask_source(module_spec.observation_space, module_spec.action_space, in_info=env.masks_in_info)
    return replace(module_spec, action_mask=source) if source == "info" else module_spec
