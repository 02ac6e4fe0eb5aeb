"""From settings to a checked plan of a run. Whatever can be wrong with them is found here, before any actor starts."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ray_rl.algorithms import ALGORITHMS, algorithm_name
from ray_rl.algorithms.base import OnPolicySettings
from ray_rl.cluster.pool import Role
from ray_rl.config.aliases import canonical
from ray_rl.config.parse import evaluation_settings, parse
from ray_rl.config.settings import RunnerSettings
from ray_rl.envs.batch import VectorBatch, make_batch
from ray_rl.envs.source import EnvSource, Registry, find_env
from ray_rl.errors import ConfigError, EnvError, EnvFault
from ray_rl.fragment import DEFAULT_POLICY
from ray_rl.modules.bundle import Blueprint
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.observations import Observations
from ray_rl.runners.env_runner import RunnerSpec

DEFAULT_ENVS_PER_RUNNER = 8


@dataclass(frozen=True)
class Plan:
    settings: OnPolicySettings
    seed: int
    blueprints: dict[str, Blueprint]
    training: RunnerSpec
    evaluation: RunnerSpec


@dataclass(frozen=True)
class _Probe:
    """What making an env once has shown."""

    source: EnvSource
    observation_space: Any
    action_space: Any
    vector_size: int | None


def read_settings(config: Mapping[str, Any]) -> OnPolicySettings:
    config = canonical(config)
    name = algorithm_name(config.get("algorithm", "PPO"))
    return parse(config | {"algorithm": name}, ALGORITHMS[name].settings_type)


def roles(settings: OnPolicySettings) -> tuple[Role, Role]:
    """The training runners' and the evaluation runners'."""

    def role(name: str, count: int, pool: RunnerSettings) -> Role:
        return Role(
            name, count, pool.num_cpus_per_env_runner, pool.custom_resources_per_env_runner, pool.sample_timeout_s
        )

    return (
        role("env runner", settings.num_env_runners, settings),
        role("evaluation runner", settings.evaluation_num_env_runners, evaluation_settings(settings)),
    )


def make_plan(settings: OnPolicySettings, registry: Registry) -> Plan:
    if settings.seed is None:
        settings = settings.model_copy(update={"seed": secrets.randbits(31)})
    assert settings.seed is not None
    env = _probe(settings, registry)
    blueprint = Blueprint(
        env.observation_space,
        env.action_space,
        settings.model,
        settings.rl_module,
        settings.rl_module_config,
        settings.observation_filter,
    )
    _check_blueprint(blueprint, settings)
    blueprints = {DEFAULT_POLICY: blueprint}
    training = _runner_spec(settings, settings, env, blueprints, training=True)
    _check_batch(settings, training)
    same_env = not settings.evaluation_config.keys() & {"env", "env_config"}
    evaluation = evaluation_spec(settings, blueprints, registry, env if same_env else None)
    return Plan(settings, settings.seed, blueprints, training, evaluation)


def evaluation_spec(
    settings: OnPolicySettings, blueprints: dict[str, Blueprint], registry: Registry, env: _Probe | None = None
) -> RunnerSpec:
    pool = evaluation_settings(settings)
    env = env or _probe(pool, registry)
    check_spaces(
        blueprints[DEFAULT_POLICY], env.observation_space, env.action_space, f"{env.source.name}, to evaluate on,"
    )
    return _runner_spec(settings, pool, env, blueprints, training=False)


def check_spaces(blueprint: Blueprint, observation_space: Any, action_space: Any, env_name: str) -> None:
    """Refuse an env that this policy cannot act in. Observation bounds may differ, since nothing reads them."""

    def layout(space: Any) -> dict[str, Any]:
        return {name: (leaf.shape, leaf.dtype, leaf.choices) for name, leaf in Observations(space).leaves.items()}

    for kind, ours, theirs, fits in (
        ("observation", blueprint.observation_space, observation_space, layout),
        ("action", blueprint.action_space, action_space, lambda space: space),
    ):
        if fits(ours) != fits(theirs):
            raise ConfigError(f"{env_name} has the {kind} space {theirs}, but the policy's is {ours}.", "env")


def _probe(pool: RunnerSettings, registry: Registry) -> _Probe:
    source = find_env(pool.env, pool.env_config, registry)
    envs = make_batch(lambda index: source.make(0, index, rendered=False), 1, source.name)
    try:
        Observations(envs.observation_space).stack(envs.reset([0]))
    except EnvFault as fault:
        raise EnvError(f"{source.name}, at its first reset: {fault}") from fault.__cause__
    finally:
        envs.close()
    size = envs.size if isinstance(envs, VectorBatch) else None
    return _Probe(source, envs.observation_space, envs.action_space, size)


def _runner_spec(
    settings: OnPolicySettings, pool: RunnerSettings, env: _Probe, blueprints: dict[str, Blueprint], *, training: bool
) -> RunnerSpec:
    asked = pool.num_envs_per_env_runner
    inherited = not training and "num_envs_per_env_runner" not in settings.evaluation_config
    if env.vector_size and asked not in (None, env.vector_size) and not inherited:
        raise ConfigError(
            f"num_envs_per_env_runner is {asked}, but {env.source.name} is a vector env of {env.vector_size}.",
            "num_envs_per_env_runner",
        )
    num_envs = asked or DEFAULT_ENVS_PER_RUNNER
    if not training:  # no more envs than there are episodes to play
        num_envs = min(num_envs, math.ceil(settings.evaluation_duration / max(settings.evaluation_num_env_runners, 1)))
    return RunnerSpec(
        training=training,
        env=env.source,
        num_envs=env.vector_size or num_envs,
        settings=pool,
        seed=pool.seed if pool.seed is not None else settings.seed or 0,
        blueprints=blueprints,
        framework=settings.framework,
        max_episode_steps=settings.evaluation_max_episode_steps,
        record_interval_s=settings.record_interval_s,
    )


def _check_blueprint(blueprint: Blueprint, settings: OnPolicySettings) -> None:
    if settings.observation_filter != "NoFilter" and not filtered_columns(blueprint):
        raise ConfigError(
            f"observation_filter would have no effect: {blueprint.observation_space} has only choices and images.",
            "observation_filter",
        )


def _check_batch(settings: OnPolicySettings, runners: RunnerSpec) -> None:
    batch, minibatch = settings.train_batch_size, settings.minibatch_size
    if minibatch and minibatch > batch:
        raise ConfigError(f"minibatch_size ({minibatch}) is larger than train_batch_size ({batch}).", "minibatch_size")
    if minibatch and settings.model.recurrent and minibatch < settings.model.max_seq_len:
        raise ConfigError(
            f"minibatch_size ({minibatch}) is less than model.max_seq_len ({settings.model.max_seq_len}).",
            "minibatch_size",
        )
    envs = runners.num_envs * max(settings.num_env_runners, 1)
    length = settings.rollout_fragment_length
    if length and length > math.ceil(batch / envs):
        raise ConfigError(
            f"rollout_fragment_length ({length}) on each of {envs} envs is {length * envs} steps, more than "
            f"train_batch_size ({batch}). Leave it out, or raise train_batch_size.",
            "rollout_fragment_length",
        )
