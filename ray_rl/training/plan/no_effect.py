"""Refusing the settings that would have no effect because of the algorithm, or of where the run starts.

A run's stored settings spell out every value. So a value that a resumed or restored run already had is never refused.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from ray_rl.algorithms import find_algorithm
from ray_rl.config import stored
from ray_rl.config.needs import PolicyFacts, unmet
from ray_rl.config.settings import Settings
from ray_rl.core.errors import ConfigError
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.plan.policies import PolicyPlan, same_place

Stored = Mapping[str, Any]  # settings, in the form that a checkpoint holds

COUNTERS_GO_ON = (
    "Steps and iterations count from the start of the first run. For a fresh start from these weights, make a new run "
    "with checkpoint=PATH."
)


def refuse_settings_without_effect(
    settings: Settings, policies: dict[str, PolicyPlan], start: Checkpoint | None
) -> None:
    now = stored.to_json(settings.as_dict())
    before = start.settings if start else {}
    problems = []
    for name, policy in policies.items():
        problems += _unmet_needs(policy, _of_policy(now, name), _of_policy(before, name) if start else {})
    if start and settings.checkpoint and not same_place(settings.checkpoint, before.get("checkpoint")):
        problems.append(_refusal("checkpoint", "a run that is resumed or restored goes on from its own weights"))
    for name, policy in policies.items():
        if policy.trained and policy.start:
            problems += _already_learned(settings, _of_policy(now, name), name, policy.settings, start)
        if policy.trained and start:
            problems += _past_schedules(_of_policy(now, name), name, policy.settings, start)
    if problems:
        raise ConfigError.of(problems)


def ended_schedules(settings: Settings, env_steps: int) -> Iterator[tuple[str, int, float]]:
    """The name, last step and last value of each schedule that has run its course."""
    algorithm = find_algorithm(settings.algorithm)
    for name in sorted({"lr", *algorithm.learning_rates.values(), *algorithm.scheduled}):
        schedule = getattr(settings, name)
        if isinstance(schedule, list) and 0 < schedule[-1][0] <= env_steps:
            end, value = schedule[-1]
            yield name, end, value


def _unmet_needs(policy: PolicyPlan, now: Stored, before: Stored) -> Iterator[ConfigError]:
    facts = _facts_of(policy)
    if policy.trained:
        settings = policy.settings.model_copy(update={"model": policy.module_spec.model})
        problems = unmet(settings, facts)
    else:
        problems = unmet(policy.module_spec.model, facts, "model.")
    for problem in problems:
        name = str(problem.setting)
        if name.startswith("model.") or now.get(name) != before.get(name):
            yield problem


def _facts_of(policy: PolicyPlan) -> PolicyFacts:
    module_spec = policy.module_spec
    algorithm = find_algorithm(policy.settings.algorithm)(policy.settings)
    return PolicyFacts(
        settings=policy.settings,
        observation_space=module_spec.observation_space,
        action_space=module_spec.action_space,
        images=_is_convolved(module_spec),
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


def _already_learned(
    settings: Settings, now: Stored, policy: str, own: Settings, start: Checkpoint | None
) -> Iterator[ConfigError]:
    """A starting value must be the one that the policy's weights started from."""
    names = own.given(*find_algorithm(own.algorithm).initial_settings)
    if not names:
        return
    entry = settings.policy_entries.get(policy, {})
    origin = start or checkpoint.read(entry.get("checkpoint") or str(settings.checkpoint))
    before = _of_policy(origin.settings, policy if start else entry.get("policy_id", origin.default_policy or policy))
    for name in names:
        if now[name] != before.get(name):
            yield _refusal(name, "training goes on from the value that the checkpoint has learned")


def _past_schedules(now: Stored, policy: str, own: Settings, start: Checkpoint) -> Iterator[ConfigError]:
    before, env_steps = _of_policy(start.settings, policy), start.progress["env_steps"]
    for name, end, value in ended_schedules(own, env_steps):
        if own.given(name) and now[name] != before.get(name):
            yield ConfigError(
                f"the schedule of {name} would have no effect: it ends at step {end:,}, and the checkpoint is at "
                f"{env_steps:,}. Move its steps later, or give {name}: {value:g}. {COUNTERS_GO_ON}",
                name,
            )


def _of_policy(settings: Stored, policy: str) -> Stored:
    """A run's settings, with a policy's own laid over them."""
    return {**settings, **(settings["multiagent"]["policies"] or {}).get(policy, {})}


def _refusal(name: str, cause: str) -> ConfigError:
    return ConfigError(f"{name} would have no effect: {cause}.", name)
