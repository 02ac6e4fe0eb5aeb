"""Listing the values that a plan has for the settings that were left out. Given as settings, they make the same run."""

from typing import Any

from ray_rl.config.model import TOKENIZER_ONLY
from ray_rl.config.needs import is_read
from ray_rl.config.values import Section
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.training.plan import Plan
from ray_rl.training.plan.no_effect import facts_of
from ray_rl.training.plan.stored_policies import filters_by_image


def values_used(plan: Plan) -> dict[str, Any]:
    """By dotted name. Where the trained policies differ, the value is a mapping by policy."""
    by_name: dict[str, dict[str, Any]] = {}
    for policy in plan.training.trained:
        for name, value in _of_policy(plan, policy).items():
            by_name.setdefault(name, {})[policy] = value

    used = {}
    if plan.frame_rate:  # evaluating a checkpoint may record too
        used = _left_out(plan.settings, {"record_fps": plan.frame_rate})
    for name, by_policy in by_name.items():
        first, *others = by_policy.values()
        used[name] = first if all(other == first for other in others) else by_policy
    return used


def _of_policy(plan: Plan, name: str) -> dict[str, Any]:
    policy = plan.policies[name]
    facts = facts_of(policy)
    used = {}
    for key, value in _left_out(plan.settings, _of_sampling(plan) | plan.learner.policies[name].used).items():
        if is_read(policy.settings, key, facts):
            used[key] = value
    for key, value in _left_out(plan.settings.model, _of_model(policy.module_spec)).items():
        if is_read(policy.module_spec.model, key, facts):
            used[f"model.{key}"] = value
    return used


def _left_out(section: Section, values: dict[str, Any]) -> dict[str, Any]:
    left_out = {name for name, value in section.as_dict().items() if value is None}
    return {name: value for name, value in values.items() if name in left_out and value is not None}


def _of_sampling(plan: Plan) -> dict[str, Any]:
    runners = plan.training
    schedule = plan.pipeline.schedule
    return {
        "num_envs_per_env_runner": runners.num_envs,
        "rollout_fragment_length": schedule.share_of_a_batch(runners) or schedule.fragment_length(runners),
        "clip_rewards": runners.clip_rewards,
        "shuffle_buffer_size": plan.dataset.buffer_steps if plan.dataset else None,
    }


def _of_model(module_spec: ModuleSpec) -> dict[str, Any]:
    """The resolved model, without what this network has no part for."""
    if module_spec.rl_module is not None:
        return {}
    model = module_spec.resolved_model
    used = model.as_dict()
    filters = filters_by_image(module_spec)
    if filters and all(each == filters[0] for each in filters):
        used["conv_filters"] = filters[0]

    unused = {"core", "tokenizer"}  # these have no default
    if model.tokenizer is not None:
        unused.update(TOKENIZER_ONLY)
    if not model.recurrent:
        unused.add("max_seq_len")
    if model.core is not None:
        unused.add("use_lstm")
    if model.fusionnet_hiddens is None:
        unused.add("fusionnet_activation")
    if not module_spec.heads.value:
        unused.add("vf_share_layers")
    return {name: value for name, value in used.items() if name not in unused}
