"""How a policy's observations and rewards are scaled, where the settings leave that open.

By default only what ray_rl's own code reads is scaled, since a user's code may rely on the env's units. A stored policy
goes on in the units that it has learned in.
"""

from dataclasses import replace
from typing import Any

from ray_rl.algorithms import assemble
from ray_rl.algorithms.assembly import Assembly
from ray_rl.config.needs import no_effect
from ray_rl.config.settings import Settings
from ray_rl.learners.rewards import RewardScaling
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.storage.checkpoint import PolicyState


def with_default_filter(module_spec: ModuleSpec, start: PolicyState | None, settings: Settings) -> ModuleSpec:
    """The spec with a filter in place of `auto`."""
    if start:
        return replace(module_spec, observation_filter=start.module_spec["observation_filter"])
    assembly = assemble(settings, module_spec.action_space)
    robust = replace(module_spec, observation_filter="RobustFilter")
    is_read_by_user = (
        module_spec.rl_module is not None
        or module_spec.model.tokenizer is not None
        or not all(_is_built_in(member, "annotate") for member in assembly.members)
    )
    if is_read_by_user or not filtered_columns(robust):
        return replace(module_spec, observation_filter="NoFilter")
    return robust


def reward_scaling(settings: Any, assembly: Assembly, start: PolicyState | None) -> RewardScaling | None:
    """None if rewards are learned from as they are."""
    if "normalize_rewards" not in type(settings).model_fields:
        return None
    in_reward_units = getattr(settings, "in_reward_units", ())
    by_default = in_reward_units is not None and not settings.given(*in_reward_units)
    by_default = by_default and _is_built_in(assembly.algorithm, "loss", "columns")
    normalised = by_default
    centred = by_default or bool(settings.given("normalize_rewards"))
    if start and start.learner["optimizer_steps"] and not start.learner["value_untrained"]:
        stored = start.learner["reward_scale"]
        normalised = stored["count"] > 0
        if normalised:
            centred = stored["centred"]

    wanted = getattr(settings, "center_rewards", False)  # a user's offline algorithm may have only the one setting
    if settings.normalize_rewards is not None:
        normalised = settings.normalize_rewards
    elif wanted and not normalised:
        raise no_effect("center_rewards", "these rewards are scaled only with normalize_rewards: true")
    if wanted is not None:
        centred = wanted
    if not normalised:
        return None
    return RewardScaling(centred, getattr(settings, "clip_reward_outliers", False))


def _is_built_in(member: object, *methods: str) -> bool:
    return all(getattr(member, name).__module__.startswith("ray_rl.") for name in methods)
