"""What each of a run's policies is made from: its module spec, its own settings, and any stored state."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ray_rl.algorithms import assemble
from ray_rl.config import code, stored
from ray_rl.config.needs import no_effect
from ray_rl.config.settings import Settings
from ray_rl.config.spaces import open_ended
from ray_rl.core.errors import ConfigError
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.turn import Agent
from ray_rl.envs.wrappers.needed import NeededWrappers
from ray_rl.modules.heads import Heads
from ray_rl.modules.module_spec import MODULE_SETTINGS, ModuleSpec, conversions_of, heads_of
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.spaces.masks import choices_of, mask_source
from ray_rl.resolver.policies import stored_module_spec
from ray_rl.storage.checkpoint import Checkpoint, PolicyState
from ray_rl.training.plan import stored_policies
from ray_rl.training.plan.critics import with_central_spaces
from ray_rl.training.plan.entries import (
    Entry,
    entries_with_networks,
    naming_the_opponent,
    own_settings,
    trained_policies,
)
from ray_rl.training.plan.mapping import ResolvedMapping
from ray_rl.training.plan.policy_spaces import require_no_mask, spaces_of
from ray_rl.training.plan.scaling import with_default_filter, with_default_reward_scaling
from ray_rl.training.plan.statistics import began_with_env_statistics

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PolicyPlan:
    module_spec: ModuleSpec
    settings: Any  # of the algorithm's `settings_type`: the run's, with this policy's own laid over them
    trained: bool
    start: PolicyState | None  # the stored state that it is loaded from
    agents_at_once: int = 1  # of its own, at an episode's first step


def plan_policies(
    settings: Settings,
    env: EnvInfo,
    mapping: ResolvedMapping,
    start: Checkpoint | None,
    *,
    trust_code: bool,
    resumed_settings: Mapping[str, Any] | None = None,
) -> dict[str, PolicyPlan]:
    """Those that have a network. A scripted policy needs no plan."""
    entries = entries_with_networks(settings, mapping)
    trained = trained_policies(settings, list(entries))
    if start:
        stored_policies.require_all_kept(settings, start, list(entries))
    planner = _Planner(
        settings=settings,
        env=env,
        start=start,
        trust_code=trust_code,
        several=len(entries) > 1,
        env_statistics=began_with_env_statistics(settings, env, resumed_settings),
    )
    plans = {
        name: planner.plan(name, entry, mapping.agents_of(name), trained=name in trained)
        for name, entry in entries.items()
    }
    _require_the_runs_model_to_apply(settings, entries, plans, start.settings if start else resumed_settings)
    _require_filters_to_apply(entries, plans)
    _require_a_learning_agent(env, mapping, trained, start)
    return plans


@dataclass(frozen=True)
class _Planner:
    """What the plans of all a run's policies have in common."""

    settings: Settings
    env: EnvInfo
    start: Checkpoint | None
    trust_code: bool
    several: bool  # there is more than one policy
    env_statistics: bool  # the run began in this env, which normalises by running statistics

    def plan(self, name: str, entry: Entry, agents: list[Agent], *, trained: bool) -> PolicyPlan:
        settings = self.settings
        own = own_settings(settings, name, entry, idle=not trained and self.start is None)
        observations, actions = spaces_of(name, entry, agents, self.env)
        mask = mask_source(observations, actions, in_info=self.env.masks_in_info)

        has_own_checkpoint = "checkpoint" in entry
        if settings.checkpoint and not has_own_checkpoint:
            entry = stored_policies.entry_for_the_runs_checkpoint(settings) | entry
        with naming_the_opponent(settings, name):
            state = stored_policies.start_of(name, entry, self.start, has_own_checkpoint=has_own_checkpoint)
        if settings.external_env and choices_of(actions) and not mask:
            has_had_masks = state and state.module_spec["action_mask"] == "info"
            mask = "info" if has_had_masks else "request"

        if state:
            stored_policies.require_same_spaces(state, observations, actions, self.env)
            actions = conversions_of(state.module_spec)["action_space"]
        else:
            actions = open_ended(actions)
            if not mask:
                require_no_mask(self.env, agents, observations, actions)

        # A frozen policy may come from a run of any algorithm.
        heads = heads_of(state.module_spec) if state and not trained else self._heads(name, own, actions)
        if state and getattr(own, "action_overshoot", 0) is None:  # left out, it is the stored policy's
            heads = replace(heads, overshoot=heads_of(state.module_spec).overshoot)

        if state and "checkpoint" in entry:  # such a policy keeps the model that it was trained with
            changes = {key: entry[key] for key in MODULE_SETTINGS if key in entry}
            module_spec = replace(stored_module_spec(state, changes, trust_code=self.trust_code), action_mask=mask)
        else:
            module_spec = ModuleSpec(
                observation_space=observations,
                action_space=actions,
                model=own.model,
                rl_module=own.rl_module,
                rl_module_config=own.rl_module_config,
                observation_filter=own.observation_filter,
                action_mask=mask,
                heads=heads,
            )
            if state:
                module_spec = replace(module_spec, **conversions_of(state.module_spec))
        if module_spec.heuristic:
            module_spec = _as_heuristic(name, module_spec, trained=trained)
            heads = module_spec.heads

        module_spec = self._with_env_needs(module_spec, state, trained=trained)
        module_spec = with_central_spaces(module_spec, self.env, trained=trained)
        if module_spec.observation_filter == "auto":
            module_spec = with_default_filter(module_spec, state, own)
        if state:
            stored_policies.require_same_heads(name, state, heads, settings.algorithm)
            stored_policies.require_same_model(module_spec, state)
        if trained:
            own = own.model_copy(update=assemble(own, actions).settings_for(self.env, module_spec))
        own = with_default_reward_scaling(own, state if trained else None)
        agents_at_once = max(len(self.env.first.keys() & agents), 1)
        return PolicyPlan(module_spec, own, trained, state, agents_at_once)

    def _heads(self, name: str, settings: Settings, action_space: Any) -> Heads:
        try:
            return assemble(settings, action_space).heads
        except ConfigError as error:
            message = f"policy {name!r}: {error}" if self.several else str(error)
            raise ConfigError(message, error.setting) from None

    def _with_env_needs(self, module_spec: ModuleSpec, state: PolicyState | None, *, trained: bool) -> ModuleSpec:
        """A policy that learns here needs this run's wrappers. A frozen one needs those that it learned behind."""
        wrappers = NeededWrappers.of(self.settings.env_wrappers, self.env.evident_wrappers)
        if state is None:
            return replace(module_spec, wrappers=wrappers, env_statistics=self.env_statistics)
        module_spec = stored_policies.with_stored_env_needs(module_spec, state, self.settings, self.env)
        return replace(module_spec, wrappers=wrappers) if trained else module_spec


def _as_heuristic(name: str, module_spec: ModuleSpec, *, trained: bool) -> ModuleSpec:
    if trained:
        problem = f"{code.label(module_spec.rl_module)} has no weights, so the policy {name!r} cannot learn."
        raise ConfigError(f"{problem} Leave it out of multiagent.policies_to_train.", "rl_module")
    return replace(module_spec, heads=Heads(), observation_filter="NoFilter")


def _require_a_learning_agent(
    env: EnvInfo, mapping: ResolvedMapping, trained: list[str], start: Checkpoint | None
) -> None:
    """A mapping that looks at the episode may choose otherwise later, and a stored run may have met more agents."""
    if any(mapping.agents_of(name) for name in trained):
        return
    if mapping.reads_context or start:
        logger.warning(
            "No agent that %s lists has yet been given a policy that is trained, %s.", env.source.name, trained
        )
        return
    raise ConfigError(
        f"no agent that {env.source.name} lists uses a policy that is trained, {trained}, so nothing would learn. "
        "Map an agent to one. If that agent joins later, add it to the env's possible_agents.",
        "multiagent",
    )


def _require_the_runs_model_to_apply(
    settings: Settings, entries: dict[str, Entry], plans: dict[str, PolicyPlan], before: Mapping[str, Any] | None
) -> None:
    """The run's checkpoint, model and filter must each reach some policy, unless it had them `before`."""
    if all("checkpoint" in entry for entry in entries.values()):
        if settings.checkpoint:
            raise no_effect("checkpoint", "every policy has one of its own")
        from_checkpoints = [*MODULE_SETTINGS, "observation_filter"]
    elif settings.checkpoint:
        from_checkpoints = ["observation_filter"]
    else:
        return
    now = stored.to_json(settings.as_dict()) if before else {}
    for name in settings.given(*from_checkpoints):
        if before and now[name] == before[name]:
            continue
        if all(getattr(plan.module_spec, name) != getattr(settings, name) for plan in plans.values()):
            raise no_effect(name, "every policy keeps its checkpoint's")


def _require_filters_to_apply(entries: dict[str, Entry], plans: dict[str, PolicyPlan]) -> None:
    """The run's filter must have something to normalise in some policy, and a policy's own in that policy."""
    filtered = {name for name, plan in plans.items() if filtered_columns(plan.module_spec)}
    for name, plan in plans.items():
        if plan.module_spec.observation_filter == "NoFilter" or name in filtered:
            continue
        if "observation_filter" in entries[name] or not filtered:
            raise no_effect("observation_filter", f"{plan.module_spec.observation_space} has only choices and images")
