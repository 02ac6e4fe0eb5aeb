"""From settings to a checked plan of a run. Whatever can be wrong with them is found here, before any actor starts."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ray_rl.algorithms import ALGORITHMS, algorithm_setting, find_algorithm
from ray_rl.callbacks import find_callbacks
from ray_rl.config import code
from ray_rl.config.parse import evaluation_settings, parse
from ray_rl.config.rllib.aliases import canonical
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.config.training import AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.env_runner import EnvRunnerSpec
from ray_rl.env_runners.fragment_kind import FragmentKind
from ray_rl.envs.factory import EnvInfo, inspect_env
from ray_rl.envs.multi_agent import Agent
from ray_rl.envs.source import Registry, find_env
from ray_rl.learners.worker import PolicyPlan
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.plan.mapping import ResolvedMapping, check_fit, resolve_mapping
from ray_rl.training.plan.policies import plan_policies

DEFAULT_ENVS_PER_RUNNER = 8


@dataclass(frozen=True)
class Plan:
    settings: Settings
    policies: dict[str, PolicyPlan]
    training: EnvRunnerSpec
    evaluation: EnvRunnerSpec
    agents: dict[Agent, str] | None  # each agent's policy in evaluation, if that never changes


def read_settings(config: Mapping[str, Any]) -> Settings:
    config = canonical(config)
    name = algorithm_setting(config.get("algorithm", "PPO"))
    schema = find_algorithm(name).settings_type
    for key in config.keys() - schema.names():
        if others := [other for other, cls in ALGORITHMS.items() if key in cls.settings_type.names()]:
            raise ConfigError(f"{key} is a setting of {', '.join(others)}, not of {code.label(name)}.", key)
    return parse(config | {"algorithm": name}, schema)


def make_plan(
    settings: Settings, registry: Registry, start: Checkpoint | None = None, *, trust_code: bool = False
) -> Plan:
    if settings.seed is None:
        settings = settings.model_copy(update={"seed": secrets.randbits(31)})
    env = inspect_env(find_env(settings.env, settings.env_config, registry))
    named = list(settings.multiagent.policies or ())
    mapping = resolve_mapping(settings, env, named, settings.num_env_runners)
    policies = plan_policies(settings, env, mapping, start, trust_code=trust_code)
    module_specs = {name: policy.module_spec for name, policy in policies.items()}
    check_fit(module_specs, env, mapping, env.source.name)
    learners = [name for name, policy in policies.items() if policy.trained]
    training = _runner_spec(settings, settings, env, mapping, module_specs, learners)
    if isinstance(settings, OnPolicySettings):
        _check_batch(policies, training, multi_agent=env.multi_agent)

    same_env = not settings.evaluation_config.keys() & {"env", "env_config"}
    same_mapping = same_env and "multiagent" not in settings.evaluation_config
    evaluation, mapping = plan_evaluation(
        settings, module_specs, registry, env if same_env else None, mapping if same_mapping else None
    )
    return Plan(settings, policies, training, evaluation, mapping.table if env.multi_agent else None)


def plan_evaluation(
    settings: Settings,
    module_specs: dict[str, ModuleSpec],
    registry: Registry,
    env: EnvInfo | None = None,
    mapping: ResolvedMapping | None = None,
) -> tuple[EnvRunnerSpec, ResolvedMapping]:
    """`env` and `mapping` are the training pool's, where evaluation has the same."""
    pool = evaluation_settings(settings)
    env = env or inspect_env(find_env(pool.env, pool.env_config, registry))
    if mapping is None:
        by_spaces = pool.multiagent.policies is None and pool.multiagent.policy_mapping_fn is None
        mapping = resolve_mapping(
            pool, env, list(module_specs), settings.evaluation_num_env_runners, like=module_specs if by_spaces else None
        )
    check_fit(module_specs, env, mapping, f"{env.source.name}, to evaluate on,")
    return _runner_spec(settings, pool, env, mapping, module_specs, learners=[]), mapping


def _runner_spec(
    settings: Settings,
    pool: RunnerSettings,
    env: EnvInfo,
    mapping: ResolvedMapping,
    module_specs: dict[str, ModuleSpec],
    learners: list[str],
) -> EnvRunnerSpec:
    """A pool with no `learners` evaluates."""
    asked = pool.num_envs_per_env_runner
    inherited = not learners and "num_envs_per_env_runner" not in settings.evaluation_config
    if env.vector_size and asked not in (None, env.vector_size) and not inherited:
        raise ConfigError(
            f"num_envs_per_env_runner is {asked}, but {env.source.name} is a vector env of {env.vector_size}.",
            "num_envs_per_env_runner",
        )
    num_envs = asked or DEFAULT_ENVS_PER_RUNNER
    if not learners:  # no more envs than there are episodes to play
        num_envs = min(num_envs, math.ceil(settings.evaluation_duration / max(settings.evaluation_num_env_runners, 1)))
    return EnvRunnerSpec(
        env=env.source,
        num_envs=env.vector_size or num_envs,
        settings=pool,
        seed=pool.seed if pool.seed is not None else settings.seed or 0,
        module_specs=module_specs,
        learners=learners,
        mapping=mapping.rule,
        framework=settings.framework,
        max_episode_steps=settings.evaluation_max_episode_steps,
        record_interval_s=settings.record_interval_s,
        kind=_use(settings),
        callbacks=find_callbacks(settings.callbacks),
    )


def _use(settings: Settings) -> FragmentKind:
    if isinstance(settings, ReplaySettings):
        return FragmentKind.REPLAY
    return FragmentKind.ASYNCHRONOUS if isinstance(settings, AsynchronousSettings) else FragmentKind.SYNCHRONOUS


def _check_batch(policies: dict[str, PolicyPlan], runners: EnvRunnerSpec, *, multi_agent: bool) -> None:
    for name in runners.learners:
        settings, model = policies[name].settings, policies[name].module_spec.model
        assert isinstance(settings, OnPolicySettings)
        batch, minibatch = settings.train_batch_size, settings.minibatch_size
        if minibatch and minibatch > batch and not multi_agent:  # an env step may hold many agents' steps
            raise ConfigError(
                f"minibatch_size ({minibatch}) is larger than train_batch_size ({batch}).", "minibatch_size"
            )
        if minibatch and model.recurrent and minibatch < model.max_seq_len:
            raise ConfigError(
                f"minibatch_size ({minibatch}) is less than model.max_seq_len ({model.max_seq_len}).", "minibatch_size"
            )
    envs, length = runners.num_envs * max(settings.num_env_runners, 1), settings.rollout_fragment_length
    if runners.kind is FragmentKind.SYNCHRONOUS and length and length > math.ceil(batch / envs):
        raise ConfigError(
            f"rollout_fragment_length ({length}) on each of {envs} envs is {length * envs} steps, more than "
            f"train_batch_size ({batch}). Leave it out, or raise train_batch_size.",
            "rollout_fragment_length",
        )
