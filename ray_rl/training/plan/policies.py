"""What each of a run's policies is made from: its spaces, its own settings, and any checkpoint."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import spaces

from ray_rl.algorithms import find_algorithm
from ray_rl.config import code
from ray_rl.config import stored as stored_settings
from ray_rl.config.algorithm import COMMON, PER_POLICY
from ray_rl.config.multiagent import SOURCE_KEYS, SPACE_KEYS
from ray_rl.config.parse import idle_in, parse
from ray_rl.config.self_play import MAIN, OPPONENT_FORMS
from ray_rl.config.settings import Settings
from ray_rl.config.spaces import open_ended
from ray_rl.core import tree
from ray_rl.core.errors import CheckpointError, ConfigError, suggestion
from ray_rl.env_runners.sampling.scripted import find_player
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.multi_agent import Agent
from ray_rl.envs.wrappers.needed import NeededWrappers
from ray_rl.modules.heads import Heads
from ray_rl.modules.module_spec import (
    MODULE_SETTINGS,
    ModuleSpec,
    conversions_of,
    env_needs_of,
    heads_of,
    space_mismatch,
)
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.spaces.masks import MASK, choices_of, has_mask, mask_source
from ray_rl.resolver.policies import stored_module_spec
from ray_rl.rllib.settings.models import opted_out
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import Checkpoint, PolicyState
from ray_rl.training.plan.critics import with_central_spaces
from ray_rl.training.plan.mapping import ResolvedMapping

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PolicyPlan:
    module_spec: ModuleSpec
    settings: Any  # of the algorithm's `settings_type`: the run's, with this policy's own laid over them
    trained: bool
    start: PolicyState | None  # the stored state that it is loaded from
    agents_at_once: int = 1  # of its own, at an episode's first step


def plan_policies(
    settings: Settings, env: EnvInfo, mapping: ResolvedMapping, start: Checkpoint | None, *, trust_code: bool
) -> dict[str, PolicyPlan]:
    """Those that have a network. A scripted policy needs no plan."""
    entries = settings.policy_entries or {name: {} for names in mapping.policies_of.values() for name in names}
    scripted = scripted_players(settings)
    entries = {name: opted_out(entry, settings.model.core) for name, entry in entries.items() if name not in scripted}
    trained = [MAIN] if settings.self_play else _trained(settings, list(entries))
    if start and not (settings.self_play and start.pool) and (dropped := start.policies.keys() - entries.keys()):
        hint = " To start self-play from its weights, make a new run with checkpoint=PATH." * bool(settings.self_play)
        raise CheckpointError(
            f"the checkpoint has the policy {min(dropped)!r}, but this run has only {list(entries)}.{hint}"
        )
    plans = {}
    for name, entry in entries.items():
        own = _own_settings(settings, name, entry, idle=name not in trained and start is None)
        agents = [agent for agent, names in mapping.policies_of.items() if name in names]
        observations, actions = _spaces(name, entry, agents, env)
        mask = mask_source(observations, actions, in_info=env.masks_in_info)
        pointed = "checkpoint" in entry
        if settings.checkpoint and not pointed:
            entry = _from_the_runs_checkpoint(settings) | entry
        with naming_the_opponent(settings, name):
            state = _start_of(name, entry, start, pointed=pointed)
        conversions = conversions_of(state.module_spec) if state else {}
        stored: Any = [conversions.get(key) for key in SPACE_KEYS]
        if state and (problem := space_mismatch(stored, (observations, actions), "the checkpoint", env.source.name)):
            raise ConfigError(f"{problem}.", "env")
        actions = conversions.get("action_space", open_ended(actions))
        if not (state or mask):
            _require_no_mask(env, agents, observations, actions)
        # A frozen policy may come from a run of any algorithm.
        heads = (
            heads_of(state.module_spec) if state and name not in trained else _heads(own, name, actions, len(entries))
        )
        if "checkpoint" in entry:  # such a policy keeps the model that it was trained with
            assert state
            given = {key: entry[key] for key in MODULE_SETTINGS if key in entry}
            module_spec = stored_module_spec(state, given, trust_code=trust_code)
            module_spec = replace(module_spec, action_mask=mask)
        else:
            module = (own.model, own.rl_module, own.rl_module_config)
            module_spec = ModuleSpec(observations, actions, *module, own.observation_filter, mask, heads)
            module_spec = replace(module_spec, **conversions)
        if module_spec.heuristic:
            if name in trained:
                problem = f"{code.label(module_spec.rl_module)} has no weights, so the policy {name!r} cannot learn."
                raise ConfigError(f"{problem} Leave it out of multiagent.policies_to_train.", "rl_module")
            module_spec = replace(module_spec, heads=(heads := Heads()), observation_filter="NoFilter")
        module_spec = _with_env_needs(module_spec, settings, env, state, trained=name in trained)
        module_spec = with_central_spaces(module_spec, env, trained=name in trained)
        if state:
            _check_same_heads(name, heads_of(state.module_spec), heads, settings.algorithm)
            _check_same_model(module_spec, state)
        at_once = max(len(env.first.keys() & agents), 1)
        plans[name] = PolicyPlan(module_spec, own, name in trained, state, at_once)
    _check_settings_apply(settings, entries, plans)
    _require_a_learning_agent(env, mapping, trained, start)
    return plans


def _with_env_needs(
    module_spec: ModuleSpec, settings: Settings, env: EnvInfo, state: PolicyState | None, *, trained: bool
) -> ModuleSpec:
    """A policy that learns here needs this run's wrappers. A frozen one still needs those that it learned behind."""
    wrappers = NeededWrappers.of(settings.env_wrappers, env.evident_wrappers)
    if state is None:
        return replace(module_spec, wrappers=wrappers)
    module_spec = replace(module_spec, **env_needs_of(state.module_spec))
    if module_spec.unseen_wrappers and "env_wrappers" not in settings.model_fields_set:
        raise ConfigError(
            f"the checkpoint's policy learned behind env_wrappers ({', '.join(module_spec.wrappers.names)}), and would "
            f"act wrongly without {' or '.join(module_spec.unseen_wrappers)}. Give them here too, or give "
            f"env_wrappers: [] if {env.source.name} needs none.",
            "env_wrappers",
        )
    return replace(module_spec, wrappers=wrappers) if trained else module_spec


def _require_no_mask(env: EnvInfo, agents: list[Agent], observations: Any, actions: Any) -> None:
    """For a policy whose actions have no choices to mask. Masks in the infos may be meant for other agents."""
    for_others = any(choices_of(others) for _, others in env.spaces.values())
    in_info = env.masks_in_info and not for_others
    in_info |= any(env.first[agent].mask is not None for agent in env.first.keys() & agents)
    if has_mask(observations, in_info=in_info):
        remedy = "Masks are for Discrete and MultiDiscrete actions"
        if isinstance(actions, spaces.MultiBinary):
            remedy = "Make the actions MultiDiscrete with 2 choices each, and give a flag for each choice"
        raise ConfigError(
            f"{env.source.name} gives an {MASK!r}, which cannot be applied to {actions}. {remedy}. If the env or your "
            "own module applies it, or if it is no mask, give it another name.",
            "env",
        )


def _require_a_learning_agent(
    env: EnvInfo, mapping: ResolvedMapping, trained: list[str], start: Checkpoint | None
) -> None:
    """A mapping that looks at the episode may choose otherwise later, and a stored run may have met more agents."""
    if any(name in trained for names in mapping.policies_of.values() for name in names):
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


def scripted_players(settings: Settings) -> dict[str, Any]:
    players = {}
    for name, entry in settings.policy_entries.items():
        if "scripted" in entry:
            place = _place(settings, name)
            for key in entry.keys() - {"scripted"}:
                raise ConfigError(f"{place}.{key} would have no effect: the policy is scripted.", place)
            players[name] = find_player(entry["scripted"], f"{place}.scripted")
    return players


@contextmanager
def naming_the_opponent(settings: Settings, name: str) -> Iterator[None]:
    """Any text that names no player is taken for a path, so a mistyped player fails as a checkpoint."""
    try:
        yield
    except CheckpointError as error:
        if not settings.self_play or name == MAIN:
            raise
        raise CheckpointError(f"{_place(settings, name)}: {error} An opponent is {OPPONENT_FORMS}.") from None


def _place(settings: Settings, policy: str) -> str:
    return f"self_play.opponents.{policy}" if settings.self_play else f"multiagent.policies.{policy}"


def _check_same_heads(name: str, stored: Heads, wanted: Heads, algorithm: Any) -> None:
    if stored == wanted:
        return
    has = f"the network of another algorithm than {code.label(algorithm)}. Such a policy can only be a frozen one"
    if stored.policy == wanted.policy:
        theirs, ours = stored.settings(), wanted.settings()
        if differing := [f"{key}: {value}".lower() for key, value in theirs.items() if ours.get(key) != value]:
            has = f"other heads. To train it, set {', '.join(differing)}"
    raise ConfigError(f"the checkpoint's policy {name!r} has {has}.", "algorithm")


def _from_the_runs_checkpoint(settings: Settings) -> dict[str, Any]:
    """A policy's entry that loads `checkpoint`, with whatever the run says about the model laid over the stored one."""
    model = {name: getattr(settings.model, name) for name in settings.model.given(*settings.model.names())}
    own_module = {name: getattr(settings, name) for name in settings.given("rl_module", "rl_module_config")}
    return {"checkpoint": settings.checkpoint, "model": model, **own_module}


def _heads(settings: Settings, name: str, action_space: Any, policies: int) -> Heads:
    try:
        heads = (algorithm := find_algorithm(settings.algorithm)(settings)).heads(action_space)
    except ConfigError as error:
        raise ConfigError(f"policy {name!r}: {error}" if policies > 1 else str(error), error.setting) from None
    if algorithm.batch_kind == "on_policy" and not heads.value:
        raise ConfigError(f"{type(algorithm).__name__} is on-policy, so it needs a value head. Its loss may ignore it.")
    return heads


def _trained(settings: Settings, policies: list[str]) -> list[str]:
    trained, setting = settings.multiagent.policies_to_train, "multiagent.policies_to_train"
    if not policies:
        raise ConfigError("every policy is scripted, so nothing would learn.", "multiagent")
    if trained == []:
        raise ConfigError(f"{setting} is empty, so nothing would learn.", setting)
    for name in trained or ():
        if name in settings.policy_entries.keys() - policies:
            raise ConfigError(f"{setting} has {name!r}, which is scripted and so cannot learn.", setting)
        if name not in policies:
            raise ConfigError(f"{setting} has {name!r}, which is not among {policies}.", setting)
    return trained or policies


def _own_settings(settings: Settings, name: str, entry: dict[str, Any], *, idle: bool) -> Settings:
    """The run's settings with the policy's own laid over them. An `idle` policy is one that is frozen from the start;
    one that a restore freezes keeps its learning settings for later.
    """
    schema, place = type(settings), _place(settings, name)
    learning = [name for name in schema.names() if name in PER_POLICY or name not in COMMON]
    loaded = "checkpoint" in entry
    for key in entry:
        if key in learning and idle:
            raise ConfigError(f"{place}.{key} would have no effect: the policy is frozen.", "multiagent")
        if key == ("observation_filter" if loaded else "policy_id"):
            raise ConfigError(
                f"{place}.{key} would have no effect {'with' if loaded else 'without'} a checkpoint.", "multiagent"
            )
        if key not in (
            known := [*MODULE_SETTINGS, "observation_filter", *learning, *SPACE_KEYS, *SOURCE_KEYS, "scripted"]
        ):
            hint = suggestion(key, known) or f" It takes: {', '.join(known)}."
            raise ConfigError(f"{place} cannot have its own {key!r}.{hint}", "multiagent")
    passed_on = (*SPACE_KEYS, *SOURCE_KEYS, *(MODULE_SETTINGS if loaded else ()))
    changes = {key: value for key, value in entry.items() if key not in passed_on}
    if not changes:
        return settings
    inherited = settings.as_dict()
    for switch in idle_in(schema, inherited, changes):
        inherited.pop(switch, None)
    if "rl_module" in changes:  # the run's model and module settings were written for another module
        inherited |= {"model": {}, "rl_module_config": {}}
    if isinstance(own := changes.get("model"), dict) and own.get("core", settings.model.core) != settings.model.core:
        inherited["model"] = inherited["model"] | {"core_config": {}, "use_lstm": None}  # those were for another core
    try:
        return parse(tree.merge(inherited, changes), schema)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}", "multiagent") from None


def _spaces(name: str, entry: dict[str, Any], agents: list[Agent], env: EnvInfo) -> tuple[Any, Any]:
    """A policy has its agents' spaces. Spaces given for it must agree, but may be Dicts over the agents."""
    given = [entry.get(key) for key in SPACE_KEYS]
    candidates = agents or list(env.spaces)
    for side, space in enumerate(given):
        if isinstance(space, spaces.Dict) and space.spaces.keys() <= env.spaces.keys():
            given[side] = next((space[agent] for agent in candidates if agent in space.spaces), None)
        elif not isinstance(space, spaces.Space | None):
            raise ConfigError(f"multiagent.policies.{name}.{SPACE_KEYS[side]} is not a Gymnasium space.", "multiagent")
    if not agents and None in given and any(other != env.spaces[candidates[0]] for other in env.spaces.values()):
        raise ConfigError(
            f"no agent uses the policy {name!r}, so give it an observation_space and an action_space.", "multiagent"
        )
    first = env.spaces[candidates[0]]
    for agent in agents[1:]:
        if problem := space_mismatch(env.spaces[agent], first, f"agent {agent!r}", f"agent {agents[0]!r}"):
            raise ConfigError(f"two agents cannot share the policy {name!r}: {problem}.", "multiagent")
    observations, actions = (found if space is None else space for space, found in zip(given, first, strict=True))
    if observations is None or actions is None:
        problem = f"{env.source.name} declares no spaces for agent {candidates[0]!r}"
        raise ConfigError(
            f"{problem}. Give the policy {name!r} an observation_space and an action_space.", "multiagent"
        )
    return observations, actions


def _start_of(name: str, entry: dict[str, Any], start: Checkpoint | None, *, pointed: bool) -> PolicyState | None:
    """The run's own checkpoint comes first, unless the policy's own entry has since been `pointed` at another one."""
    if start and name in start.policies:
        self_play = start.settings["self_play"] or {}
        before = (start.settings["multiagent"]["policies"] or self_play.get("opponents", {})).get(name, {})
        same_source = same_place(entry.get("checkpoint"), before.get("checkpoint"))
        if not pointed or (same_source and entry.get("policy_id") == before.get("policy_id")):
            return start.policies[name]
    if "checkpoint" not in entry:
        if start:
            raise CheckpointError(f"the checkpoint has the policies {list(start.policies)}, but no {name!r}.")
        return None
    return stored_policy(name, entry)


def stored_policy(name: str, entry: dict[str, Any]) -> PolicyState:
    """The one that a policy's `checkpoint` and `policy_id` name."""
    saved = checkpoint.read(entry["checkpoint"])
    policies = saved.policies | saved.pool
    wanted = entry.get("policy_id", saved.default_policy or name)
    if wanted not in policies:
        raise ConfigError(f"the policy_id of {name!r} should be one of {list(policies)}.", "multiagent")
    return policies[wanted]


def same_place(one: Any, other: Any) -> bool:
    """Whether two settings name one checkpoint, however they spell its path. Either may be as it was stored."""
    paths = [stored_settings.decode(name) for name in (one, other)]
    return all(paths) and len({os.path.realpath(os.path.expanduser(path)) for path in paths}) == 1


def _check_same_model(module_spec: ModuleSpec, state: PolicyState) -> None:
    """Refuse the changes to a model that keep its weights' shapes but not what they mean."""
    now, before = (stored["settings"]["model"] for stored in (module_spec.to_json(), state.module_spec))
    activations = [name for name in now if name.endswith("_activation")]
    for name in (*activations, "conv_filters", "max_image_size", "log_std_init", "critic_input", "critic_only_keys"):
        if now[name] != before.get(name):
            trained = "its default" if before.get(name) is None else repr(before[name])
            raise ConfigError(
                f"model.{name} is {now[name]!r}, but the checkpoint was trained with {trained}.", f"model.{name}"
            )
    module_spec.require_the_window_of(state.module_spec)


def _check_settings_apply(settings: Settings, entries: dict[str, Any], plans: dict[str, PolicyPlan]) -> None:
    """The run's model and filter must reach some policy, and a policy's own filter must reach that policy."""
    loaded = all("checkpoint" in entry for entry in entries.values())
    if loaded and settings.checkpoint:
        raise ConfigError("checkpoint would have no effect: every policy has one of its own.", "checkpoint")
    if loaded or settings.checkpoint:
        kept = [*MODULE_SETTINGS, "observation_filter"] if loaded else ["observation_filter"]
        for key in settings.given(*kept):
            if all(getattr(plan.module_spec, key) != getattr(settings, key) for plan in plans.values()):
                raise ConfigError(f"{key} would have no effect: every policy keeps its checkpoint's.", key)
    reached = {name for name, plan in plans.items() if filtered_columns(plan.module_spec)}
    for name, plan in plans.items():
        own = "observation_filter" in entries.get(name, {})
        if plan.module_spec.observation_filter != "NoFilter" and name not in reached and (own or not reached):
            space = plan.module_spec.observation_space
            raise ConfigError(
                f"observation_filter would have no effect: {space} has only choices and images.", "observation_filter"
            )
