"""From any form of a contestant to a `Contestant`, which a pool of evaluation runners can play.

It takes the places of the pool's scored policies. Opponents and frozen policies stay.
"""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from ray_rl.config import stored
from ray_rl.config.contestants import PLAYER_FORMS, contestant_entry
from ray_rl.config.settings import Settings
from ray_rl.core import Weights
from ray_rl.core.errors import CheckpointError, ConfigError, EnvFault
from ray_rl.env_runners.evaluation.contestant import AgentTable, Contestant
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.env_runners.sampling.scripted import Player, Seat, find_rule
from ray_rl.envs.factory import EnvInfo, first_reset_error
from ray_rl.envs.turn import Agent
from ray_rl.modules.module_spec import MODULE_SETTINGS, ModuleSpec
from ray_rl.policy import Policy, batch_policy_of
from ray_rl.policy.loading import stored_network
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.choice import read_chosen
from ray_rl.training.plan.env_runners import mapping_without_modules, with_masks_of
from ray_rl.training.plan.mapping import ResolvedMapping, check_fit

_Network = tuple[ModuleSpec, Weights]


def plan_contestant(
    name: str,
    given: Any,
    settings: Settings,
    spec: EnvRunnerSpec,
    env: EnvInfo,
    *,
    saved: Checkpoint | None = None,
    trust_code: bool = False,
    setting: str = "baselines",
) -> Contestant:
    """`spec` and `env` are those of the evaluation pool. An error names the contestant, and is about `setting`.

    `saved` is the contestant's checkpoint, if the caller has read it already.
    """
    try:
        entry = contestant_entry(given, name)
    except ValueError as error:
        raise ConfigError(f"{setting} {error}.", setting) from None
    who = f"the {'baseline' if setting == 'baselines' else 'contestant'} {name!r}"
    entry = with_its_state(entry, who, setting)
    places = _Places(name, spec, env, checks_wrappers="env_wrappers" not in settings.evaluation_config)
    if not places.agents:
        raise ConfigError(f"{who} has no agent to play: in evaluation, each is an opponent or is frozen.", setting)

    if "scripted" in entry and not isinstance(entry["scripted"], Policy):
        return places.for_player(scripted_player(entry["scripted"], name, who, setting))
    try:
        if "scripted" in entry:
            policy = batch_policy_of(entry["scripted"])
            return places.for_one((policy.module_spec, policy.weights))
        if saved is None:
            saved, _ = read_chosen(entry["checkpoint"], entry.get("policy_id"))
        return _stored(saved, entry, places, trust_code=trust_code)
    except CheckpointError as error:
        raise CheckpointError(f"{who}: {error} A contestant is a Policy, {PLAYER_FORMS}.") from None
    except ConfigError as error:
        raise ConfigError(f"{who}: {error}", setting) from None


def scripted_player(given: Any, name: str, who: str, setting: str) -> Player:
    rule = find_rule(given, f"{setting}.{name}")
    return Player(rule, who, setting, _takes_mask(rule))


def with_its_state(entry: dict[str, Any], who: str, setting: str) -> dict[str, Any]:
    """With the object in place of its `act`. By itself a method would share one state among all envs and episodes."""
    method = entry.get("scripted")
    if not (inspect.ismethod(method) and hasattr(method.__self__, "reset")):
        return entry
    if method.__name__ != "act":
        raise ConfigError(
            f"{who} is a method of an object that has `reset`, so its state would be shared by all envs and never "
            "reset. Give an object with `act` and `reset`, or a function of the observation.",
            setting,
        )
    return {"scripted": method.__self__}


def _stored(saved: Checkpoint, entry: dict[str, Any], places: "_Places", *, trust_code: bool) -> Contestant:
    parts = {key: value for key, value in entry.items() if key in MODULE_SETTINGS}

    def network(policy_id: str) -> _Network:
        module_spec, weights, _ = stored_network(saved, parts, policy_id, trust_code=trust_code)
        return module_spec, weights

    if only := entry.get("policy_id", saved.default_policy):
        return places.for_one(network(str(only)))
    table = _policy_of_each(saved, places)
    wanted = table.values() if table else places.policies
    if not set(wanted) <= saved.policies.keys():
        raise ConfigError(
            f"it has the policies {list(saved.policies)}, but must play for {places.policies}. To have one of its "
            "own play for all, give it as {checkpoint: PATH, policy_id: NAME}."
        )
    networks = {policy_id: network(policy_id) for policy_id in dict.fromkeys(wanted)}
    return places.for_agents(networks, table) if table else places.for_policies(networks)


def _policy_of_each(saved: Checkpoint, places: "_Places") -> dict[Agent, str] | None:
    """The checkpoint's own choice for each agent, if that is not the pool's. Neither may change with the episode."""
    theirs = {str(agent): policy for agent, policy in stored.decode(saved.agents or {}).items()}
    is_fixed = all(len(names) == 1 for names in places.spec.policies_of.values())
    if not (is_fixed and all(str(agent) in theirs for agent in places.agents)):
        return None
    table = {agent: theirs[str(agent)] for agent in places.agents}
    is_the_pools = all([policy] == places.spec.policies_of[agent] for agent, policy in table.items())
    return None if is_the_pools else table


def _takes_mask(rule: Any) -> bool:
    """Whether it requires a second argument, or names one `mask`. Other defaults are left alone."""
    act = getattr(rule, "act", rule)
    try:
        parameters = list(inspect.signature(act).parameters.values())
    except (TypeError, ValueError):
        return False
    if isinstance(rule, type) and inspect.isfunction(inspect.getattr_static(rule, "act")):
        del parameters[:1]  # self
    by_position = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return any(each.default is each.empty or each.name == "mask" for each in by_position[1:2])


@dataclass
class _Places:
    """Those in a pool that a contestant fills."""

    name: str
    spec: EnvRunnerSpec
    env: EnvInfo
    checks_wrappers: bool  # unless the user has chosen them for evaluation

    @property
    def policies(self) -> list[str]:
        in_play = dict.fromkeys(name for names in self.spec.policies_of.values() for name in names)
        return [name for name in in_play if name not in self.spec.selection.unscored]

    @property
    def agents(self) -> list[Agent]:
        policies = set(self.policies)
        return [agent for agent, names in self.spec.policies_of.items() if policies.intersection(names)]

    def for_player(self, player: Player) -> Contestant:
        """It is tried on the first observations, so that a mistake shows at start-up."""
        for agent in self.agents:
            if agent in self.env.first:
                seat = Seat(player, self.env.spaces[agent], agent)
                seat.reset(0)
                try:
                    seat.act(self.env.first[agent])
                except EnvFault as fault:
                    raise first_reset_error(self.env.source, fault) from None
        others = self._others()
        scripted = others.scripted | dict.fromkeys(self.policies, player)
        return replace(others, scripted=scripted, policy_mapping=mapping_without_modules(self.spec))

    def for_one(self, network: _Network) -> Contestant:
        return self.for_policies(dict.fromkeys(self.policies, network))

    def for_policies(self, networks: dict[str, _Network]) -> Contestant:
        """`networks` are by the pool's own ids."""
        return self._with(networks, self.spec.policy_mapping, self.spec.policies_of)

    def for_agents(self, networks: dict[str, _Network], table: dict[Agent, str]) -> Contestant:
        """`networks` are by the ids in `table`, which has the contestant's own policy for each of its agents."""
        taken = self.spec.selection.unscored
        ids = {policy_id: f"{policy_id} of {self.name}" if policy_id in taken else policy_id for policy_id in networks}
        everyone = {agent: names[0] for agent, names in self.spec.policies_of.items()}
        everyone |= {agent: ids[policy_id] for agent, policy_id in table.items()}
        renamed = {ids[policy_id]: network for policy_id, network in networks.items()}
        mapping = AgentTable(everyone, default=next(iter(renamed)))
        return self._with(renamed, mapping, {agent: [policy_id] for agent, policy_id in everyone.items()})

    def _with(self, networks: dict[str, _Network], mapping: Any, policies_of: dict[Agent, list[str]]) -> Contestant:
        own = {name: with_masks_of(self.env, module_spec) for name, (module_spec, _) in networks.items()}
        check_fit(own, self.env, ResolvedMapping(mapping, policies_of), self.env.source.name)
        if self.checks_wrappers:
            for module_spec in own.values():
                self._require_the_wrappers_of(module_spec)
        others = self._others()
        weights = {name: weights for name, (_, weights) in networks.items()}
        return replace(others, module_specs=own | others.module_specs, weights=weights, policy_mapping=mapping)

    def _others(self) -> Contestant:
        """The pool's opponents and frozen policies, with nobody in the other places."""
        staying = self.spec.selection.unscored
        return Contestant(
            name=self.name,
            module_specs={name: each for name, each in self.spec.module_specs.items() if name in staying},
            weights={},
            scripted={name: each for name, each in self.spec.scripted.items() if name in staying},
            policy_mapping=None,
        )

    def _require_the_wrappers_of(self, module_spec: ModuleSpec) -> None:
        """Wrappers that leave the spaces alone may still change what an observation or an action means."""
        hosts = [self.spec.module_specs[name] for name in self.policies if name in self.spec.module_specs]
        theirs = _unseen_wrappers(module_spec)
        ours = _unseen_wrappers(hosts[0]) if hosts else []
        if theirs != ours:
            raise ConfigError(
                f"it learned behind the env_wrappers {module_spec.wrappers.names}, but would play behind "
                f"{hosts[0].wrappers.names if hosts else []}, or with other keywords, and could act wrongly there. If "
                "it suits them, say so by giving env_wrappers for evaluation (in a run, in evaluation_config)."
            )


def _unseen_wrappers(module_spec: ModuleSpec) -> list[tuple[str, Any]]:
    """Each one's own name and its keywords. The module is left out, since a script's has several names."""
    wrappers = module_spec.wrappers
    found = []
    for name, item in zip(wrappers.names, stored.decode(wrappers.items), strict=True):
        if name in module_spec.unseen_wrappers:
            keywords = next(iter(item.values())) if isinstance(item, dict) else {}
            found.append((name.rpartition(":")[2], stored.to_json(keywords)))
    return found
