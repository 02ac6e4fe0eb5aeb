"""From settings to a `Plan`: the values that each part of a run is made from.

Settings are resolved here, once, and checked against the env, so that mistakes are found before any actor starts.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray_rl.algorithms import ALGORITHMS, algorithm_setting, find_algorithm
from ray_rl.algorithms.base import Algorithm
from ray_rl.config import code
from ray_rl.config.parse import parse_the_rest
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.env_runners.env_runner import EnvRunnerSpec
from ray_rl.envs.factory import EnvInfo, inspect_env
from ray_rl.envs.multi_agent import Agent
from ray_rl.envs.source import Registry, env_source
from ray_rl.learners.spec import LearnerWorkerSpec
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.datasets import Dataset
from ray_rl.training.plan.env_runners import env_runner_spec, plan_evaluation
from ray_rl.training.plan.learners import check_batch_sizes, learner_worker_spec
from ray_rl.training.plan.mapping import check_fit, resolve_mapping, self_play_mapping
from ray_rl.training.plan.no_effect import refuse_settings_without_effect
from ray_rl.training.plan.notices import notices
from ray_rl.training.plan.offline import dataset_spec, value_warmup, with_dataset, with_split
from ray_rl.training.plan.policies import PolicyPlan, plan_policies


@dataclass(frozen=True)
class Plan:
    settings: Settings
    algorithm: type[Algorithm]
    policies: dict[str, PolicyPlan]
    learner: LearnerWorkerSpec
    training: EnvRunnerSpec
    evaluation: EnvRunnerSpec
    agents: dict[Agent, str] | None  # each agent's policy in evaluation, if that never changes
    notices: list[str]  # warnings, for whoever starts the run
    frame_rate: float  # the env's
    multi_agent: bool
    dataset: DatasetSpec | None  # what an offline run reads, with `training`'s policy


def read_settings(config: Mapping[str, Any]) -> Settings:
    settings, problems = read_the_rest(canonical(config))
    if problems or settings is None:
        raise ConfigError.of(problems)
    return settings


def read_the_rest(
    config: Mapping[str, Any], earlier: Sequence[ConfigError] = ()
) -> tuple[Settings | None, list[ConfigError]]:
    """The settings without those that are wrong, if they can be made, and all the problems, `earlier` ones first."""
    config, problems, known = dict(config), list(earlier), True
    try:
        name = algorithm_setting(config.get("algorithm", "PPO"))
    except ConfigError as error:  # the settings that all algorithms have can still be checked
        name, known, problems = "PPO", False, [*problems, error]
    schema = find_algorithm(name).settings_type if known else Settings
    if "use_kl_loss" not in schema.names() and comparable(config.get("use_kl_loss")) is False:
        del config["use_kl_loss"]  # an algorithm without the setting has no such loss
    for key in [key for key in config if key not in schema.names()]:
        if others := [other for other, cls in ALGORITHMS.items() if key in cls.settings_type.names()]:
            del config[key]
            problems += [
                ConfigError(f"{key} is a setting of {', '.join(others)}, not of {code.label(name)}.", key)
            ] * known
    return parse_the_rest(config | {"algorithm": name}, schema, problems)


def make_plan(
    settings: Settings, registry: Registry, start: Checkpoint | None = None, *, trust_code: bool = False
) -> Plan:
    if settings.seed is None:
        settings = settings.model_copy(update={"seed": secrets.randbits(31)})
    algorithm = find_algorithm(settings.algorithm)
    env, dataset = _env_and_dataset(settings, algorithm, registry)
    if dataset:
        settings = with_split(settings.model_copy(update={"input": dataset.location}), dataset, start)
    named = list(settings.policy_entries)
    if settings.self_play:
        mapping = self_play_mapping(env, named)
    else:
        mapping = resolve_mapping(settings, env, named, settings.num_env_runners)
    policies = plan_policies(settings, env, mapping, start, trust_code=trust_code)
    module_specs = {name: policy.module_spec for name, policy in policies.items()}
    check_fit(module_specs, env, mapping, env.source.name)
    trained = {name: policy.settings for name, policy in policies.items() if policy.trained}
    training = env_runner_spec(settings, settings, env, mapping, module_specs, trained)
    if algorithm.batch_kind == "on_policy":
        check_batch_sizes(policies, training, multi_agent=env.multi_agent)
        if warmup := value_warmup(settings, policies, start):
            settings = settings.model_copy(update={"value_warmup_timesteps": warmup})
    offline = dataset_spec(dataset, policies[DEFAULT_POLICY], algorithm) if dataset else None
    if offline:  # only evaluation has envs to record or to show
        training = replace(training, record_env=None, render_env=False)

    same_env = not settings.evaluation_config.keys() & {*ENV_SETTINGS}
    same_mapping = same_env and "multiagent" not in settings.evaluation_config
    shared = env if same_env else None, mapping if same_mapping else None
    evaluation, mapping = plan_evaluation(settings, module_specs, registry, *shared)
    refuse_settings_without_effect(settings, policies, start)
    doubts = list(dict.fromkeys(notices(settings, env, policies, start)))
    learner, agents = learner_worker_spec(algorithm, settings, policies), mapping.table if env.multi_agent else None
    facts = doubts, env.frame_rate, env.multi_agent
    return Plan(settings, algorithm, policies, learner, training, evaluation, agents, *facts, offline)


def _env_and_dataset(settings: Any, algorithm: type[Algorithm], registry: Registry) -> tuple[EnvInfo, Dataset | None]:
    dataset = Dataset(settings.input) if algorithm.batch_kind == "offline" else None
    if dataset and settings.env is None:
        return with_dataset(None, dataset), dataset
    env = inspect_env(env_source(settings, registry, settings.num_env_runners))
    return with_dataset(env, dataset) if dataset else env, dataset
