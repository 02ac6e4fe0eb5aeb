"""From settings to a `Plan`: the values that each part of a run is made from.

Settings are resolved here, once, and checked against the env, so that mistakes are found before any actor starts.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ray_rl.algorithms import assemble
from ray_rl.config.external import LABEL
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.env_runners.datasets.episode_stream import DatasetSpec
from ray_rl.env_runners.evaluation.contestant import Contestant
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.source import EnvSource, Registry
from ray_rl.envs.turn import Agent
from ray_rl.learners.spec import LearnerWorkerSpec
from ray_rl.pipeline.choice import Pipeline
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.datasets import Dataset
from ray_rl.training.plan.contestants import plan_contestant
from ray_rl.training.plan.critics import with_privileged_keys
from ray_rl.training.plan.env_info import inspect_evaluation_env, training_env
from ray_rl.training.plan.env_runners import env_runner_spec, plan_evaluation
from ray_rl.training.plan.learners import learner_worker_spec
from ray_rl.training.plan.many_envs import for_many_envs
from ray_rl.training.plan.mapping import ResolvedMapping, check_fit, resolve_mapping, self_play_mapping
from ray_rl.training.plan.no_effect import refuse_settings_without_effect
from ray_rl.training.plan.notices import notices
from ray_rl.training.plan.offline import dataset_spec, open_input, with_dataset, with_split
from ray_rl.training.plan.policies import PolicyPlan, plan_policies
from ray_rl.training.plan.prefill import prefill_spec


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: Settings
    pipeline: Pipeline
    policies: dict[str, PolicyPlan]
    learner: LearnerWorkerSpec
    training: EnvRunnerSpec
    evaluation: EnvRunnerSpec
    baselines: list[Contestant]
    agents: dict[Agent, str] | None  # each agent's policy in evaluation, if that never changes
    notices: list[str]  # warnings, for whoever starts the run
    frame_rate: float  # the env's
    multi_agent: bool
    dataset: DatasetSpec | None  # what is read in place of sampling, with `training`'s policy
    prefill: DatasetSpec | None  # what a replay starts with, before sampling adds to it

    @property
    def total_envs(self) -> int:
        """Those of all the training runners."""
        return self.training.num_envs * max(self.settings.num_env_runners, 1)


def make_plan(
    settings: Settings,
    registry: Registry,
    start: Checkpoint | None = None,
    *,
    trust_code: bool = False,
    resumed_settings: Mapping[str, Any] | None = None,
    may_assume: bool = True,
) -> Plan:
    """`resumed_settings` are those of the run's folder, if it is being resumed.

    Without `may_assume`, the env is inspected even if its spaces are given.
    """
    if settings.seed is None:
        settings = settings.model_copy(update={"seed": secrets.randbits(31)})
    env, dataset = _env_and_dataset(settings, registry, start, may_assume=may_assume)
    if dataset:
        settings = with_split(settings.model_copy(update={"input": dataset.location}), dataset, start)
    settings = with_privileged_keys(for_many_envs(settings, env), env)
    mapping = _mapping(settings, env)
    policies = plan_policies(settings, env, mapping, start, trust_code=trust_code, resumed_settings=resumed_settings)
    acting = {name: policy.module_spec for name, policy in policies.items()}
    check_fit(acting, env, mapping, env.source.name)

    starts = [policy.start for policy in policies.values() if policy.trained and policy.start]
    env_steps = start.progress["env_steps"] if start else 0
    settings = settings.model_copy(update=Pipeline.of(settings).store.settings_to_go_on(starts, env_steps))
    pipeline = Pipeline.of(settings, recorded_steps=dataset.steps if dataset else 0)
    policies, training = _training(pipeline, policies, env, mapping)
    reading = None
    prefill = None
    if dataset and pipeline.source.steps_envs:
        prefill = prefill_spec(dataset, policies[DEFAULT_POLICY], start)
    elif dataset:
        reading = dataset_spec(dataset, policies[DEFAULT_POLICY])
        training = replace(training, record_env=None, render_env=False)  # only evaluation has envs to show

    same_env = settings.evaluation_config.keys().isdisjoint((*ENV_SETTINGS, "make_env_once"))
    same_mapping = same_env and "multiagent" not in settings.evaluation_config
    evaluation_env = env if same_env else inspect_evaluation_env(settings, registry)
    evaluation, evaluation_mapping = plan_evaluation(
        settings, acting, registry, evaluation_env, mapping if same_mapping else None
    )
    evaluation = replace(evaluation, fragment_spec=training.fragment_spec.for_traces())
    refuse_settings_without_effect(settings, policies, start, resumed_settings)
    return Plan(
        settings=settings,
        pipeline=pipeline,
        policies=policies,
        notices=list(dict.fromkeys([*(dataset.notes if dataset else ()), *notices(settings, env, policies, start)])),
        learner=learner_worker_spec(pipeline, policies),
        training=training,
        evaluation=evaluation,
        baselines=_baselines(settings, evaluation, evaluation_env, trust_code=trust_code),
        agents=evaluation_mapping.table if env.multi_agent else None,
        frame_rate=env.frame_rate,
        multi_agent=env.multi_agent,
        dataset=reading,
        prefill=prefill,
    )


def _baselines(settings: Settings, spec: EnvRunnerSpec, env: EnvInfo, *, trust_code: bool) -> list[Contestant]:
    given = settings.given("baselines", "evaluation_scenarios")
    if given and not settings.has_env:
        raise ConfigError(f"{given[0]} needs an env to play. Give the run one, as in env=CartPole-v1.", given[0])
    entries = settings.baselines.items()
    return [plan_contestant(name, entry, settings, spec, env, trust_code=trust_code) for name, entry in entries]


def _env_and_dataset(
    settings: Settings, registry: Registry, start: Checkpoint | None, *, may_assume: bool
) -> tuple[EnvInfo, Dataset | None]:
    env = None
    if settings.external_env:
        spaces = settings.observation_space, settings.action_space
        env = EnvInfo(EnvSource(LABEL, None, {}), {None: spaces}, {}, masks_in_info=False)
    elif settings.env is not None:
        env = training_env(settings, registry, may_assume=may_assume)
    if env and not getattr(settings, "input", None):
        return env, None
    dataset = open_input(settings, env, start)
    return with_dataset(env, dataset), dataset


def _mapping(settings: Settings, env: EnvInfo) -> ResolvedMapping:
    named = list(settings.policy_entries)
    if settings.self_play:
        return self_play_mapping(env, named)
    return resolve_mapping(settings, env, named, settings.num_env_runners)


def _training(
    pipeline: Pipeline, policies: dict[str, PolicyPlan], env: EnvInfo, mapping: ResolvedMapping
) -> tuple[dict[str, PolicyPlan], EnvRunnerSpec]:
    """The policies, with all that their algorithm has the runners compute, and those runners."""
    policies = dict(policies)
    trained = {name: policy.settings for name, policy in policies.items() if policy.trained}
    assemblies = {}
    for name, own in trained.items():
        module_spec = policies[name].module_spec
        pipeline.store.check(own, module_spec, multi_agent=env.multi_agent)
        assemblies[name] = assemble(own, module_spec.action_space)
        policies[name] = replace(policies[name], module_spec=pipeline.with_outputs(module_spec, assemblies[name]))
    module_specs = {name: policy.module_spec for name, policy in policies.items()}
    runners = env_runner_spec(pipeline.settings, pipeline.settings, env, mapping, module_specs, trained)
    pipeline.schedule.check(runners)
    return policies, replace(runners, fragment_spec=pipeline.fragment_spec(assemblies))
