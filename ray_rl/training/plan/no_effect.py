"""Refusing the settings that would have no effect because of the env, the model, or where the run starts.

A run's stored settings spell out every value. So a value that a resumed or restored run already had is never refused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ray_rl.algorithms import assemble, find_algorithm
from ray_rl.config import stored
from ray_rl.config.needs import PolicyFacts, no_effect, unmet
from ray_rl.config.settings import Settings
from ray_rl.core.errors import ConfigError
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import choose
from ray_rl.training.plan.policies import PolicyPlan
from ray_rl.training.plan.stored_policies import same_place

Stored = Mapping[str, Any]  # settings, in the form that a checkpoint holds

COUNTERS_GO_ON = (
    "Steps and iterations count from the start of the first run. For a fresh start from these weights, make a new run "
    "with checkpoint=PATH."
)


class EndedSchedule(NamedTuple):
    name: str
    last_step: int
    last_value: float


def refuse_settings_without_effect(
    settings: Settings,
    policies: dict[str, PolicyPlan],
    start: Checkpoint | None,
    resumed_settings: Stored | None = None,
) -> None:
    """`resumed_settings` are those of the run's folder, which count if it has no checkpoint yet."""
    run_now = stored.to_json(settings.as_dict())
    run_before = start.settings if start else resumed_settings
    problems = []
    if start and settings.checkpoint and not same_place(settings.checkpoint, start.settings.get("checkpoint")):
        problems.append(no_effect("checkpoint", "a run that is resumed or restored goes on from its own weights"))
    for name, policy in policies.items():
        now = _of_policy(run_now, name)
        before = _of_policy(run_before, name) if run_before else {}
        changed = {key for key, value in now.items() if value != before.get(key)}
        problems += _unmet_needs(policy, changed)
        if policy.trained and policy.start:
            problems += _already_learned(settings, name, policy.settings, now, changed, start)
        if policy.trained and start:
            problems += _past_schedules(policy, changed, start.progress["env_steps"])
    if problems:
        raise ConfigError.of(problems)


def ended_schedules(policy: PolicyPlan, env_steps: int) -> Iterator[EndedSchedule]:
    for name in sorted({"lr", *assemble(policy.settings, policy.module_spec.action_space).schedules}):
        schedule = getattr(policy.settings, name)
        if isinstance(schedule, list) and 0 < schedule[-1][0] <= env_steps:
            last_step, last_value = schedule[-1]
            yield EndedSchedule(name, last_step, last_value)


def facts_of(policy: PolicyPlan) -> PolicyFacts:
    module_spec = policy.module_spec
    algorithm = find_algorithm(policy.settings.algorithm)(policy.settings)
    critic_parts = module_spec.critic_inputs.parts if module_spec.critic_inputs else ()
    return PolicyFacts(
        settings=policy.settings,
        observation_space=module_spec.observation_space,
        action_space=module_spec.action_space,
        images=_is_convolved(module_spec),
        critic_images=any(part.has_images for part in critic_parts),
        memory=module_spec.model.recurrent or module_spec.rl_module is not None,
        gaussian_actions=module_spec.actions.gaussian_size > 0,
        critics=module_spec.heads.critics > 0,
        learns_values=algorithm.learns_values,
    )


def _is_convolved(module_spec: ModuleSpec) -> bool:
    """Images are, and so is a grid of codes if the model names its filters."""
    observations = module_spec.observations
    if observations.has_images:
        return True
    grids = [leaf for leaf in observations.leaves.values() if leaf.choices and len(leaf.shape) == 3]
    return bool(module_spec.model.conv_filters) and any(len(leaf.cell_choices) == leaf.shape[2] for leaf in grids)


def _unmet_needs(policy: PolicyPlan, changed: set[str]) -> Iterator[ConfigError]:
    """A frozen policy reads only its model's settings, and a loaded one has its checkpoint's model."""
    facts = facts_of(policy)
    model = policy.module_spec.model
    with_its_model = replace(facts, settings=policy.settings.model_copy(update={"model": model}))
    yield from unmet(model, with_its_model, "model.")
    if policy.trained:
        yield from (problem for problem in unmet(policy.settings, facts) if problem.setting in changed)


def _already_learned(
    settings: Settings, policy: str, own: Settings, now: Stored, changed: set[str], start: Checkpoint | None
) -> Iterator[ConfigError]:
    """A starting value must be the one that the policy's weights started from."""
    names = [name for name in own.given(*find_algorithm(own.algorithm).initial_settings) if name in changed]
    if names and not start:
        entry = settings.policy_entries.get(policy, {})
        origin = checkpoint.read(choose(entry.get("checkpoint") or str(settings.checkpoint)).folder)
        started_with = _of_policy(origin.settings, entry.get("policy_id", origin.default_policy or policy))
        names = [name for name in names if now[name] != started_with.get(name)]
    for name in names:
        yield no_effect(name, "training goes on from the value that the checkpoint has learned")


def _past_schedules(policy: PolicyPlan, changed: set[str], env_steps: int) -> Iterator[ConfigError]:
    for name, last_step, last_value in ended_schedules(policy, env_steps):
        if policy.settings.given(name) and name in changed:
            cause = f"it ends at step {last_step:,}, and the checkpoint is at {env_steps:,}"
            advice = f"Move its steps later, or give {name}: {last_value:g}. {COUNTERS_GO_ON.removesuffix('.')}"
            yield no_effect(f"the schedule of {name}", f"{cause}. {advice}", name)


def _of_policy(settings: Stored, policy: str) -> Stored:
    """A run's settings, with a policy's own laid over them."""
    entries = settings["multiagent"]["policies"] or {}
    return {**settings, **entries.get(policy, {})}
