"""What the settings say of each policy: whether it is scripted, whether it learns, and which settings are its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray_rl.config.algorithm import COMMON, PER_POLICY
from ray_rl.config.contestants import PLAYER_FORMS
from ray_rl.config.multiagent import SOURCE_KEYS, SPACE_KEYS
from ray_rl.config.needs import idle_switches, no_effect
from ray_rl.config.parse import parse
from ray_rl.config.self_play import MAIN
from ray_rl.config.settings import Settings
from ray_rl.core import tree
from ray_rl.core.errors import CheckpointError, ConfigError, suggestion
from ray_rl.env_runners.sampling.scripted import Player, find_rule
from ray_rl.modules.module_spec import MODULE_SETTINGS
from ray_rl.rllib.settings.models import opted_out
from ray_rl.training.plan.mapping import ResolvedMapping

Entry = dict[str, Any]  # of `multiagent.policies` or `self_play.opponents`


def entries_with_networks(settings: Settings, mapping: ResolvedMapping) -> dict[str, Entry]:
    """Those of the policies that are not scripted. If the settings name none, the policies are the mapping's."""
    entries = settings.policy_entries
    if not entries:
        return {name: {} for names in mapping.policies_of.values() for name in names}
    scripted = scripted_players(settings)
    return {name: opted_out(entry, settings.model.core) for name, entry in entries.items() if name not in scripted}


def scripted_players(settings: Settings) -> dict[str, Player]:
    players = {}
    for name, entry in settings.policy_entries.items():
        if "scripted" not in entry:
            continue
        place = _place(settings, name)
        if others := entry.keys() - {"scripted"}:
            raise no_effect(f"{place}.{min(others)}", "the policy is scripted", place)
        rule = find_rule(entry["scripted"], f"{place}.scripted")
        players[name] = Player(rule, f"the scripted policy {name!r}", "scripted")
    return players


def trained_policies(settings: Settings, policies: list[str]) -> list[str]:
    """`policies` are those that have a network."""
    if settings.self_play:
        return [MAIN]
    if not policies:
        raise ConfigError("every policy is scripted, so nothing would learn.", "multiagent")
    trained = settings.multiagent.policies_to_train
    if trained is None:
        return policies
    setting = "multiagent.policies_to_train"
    if not trained:
        raise ConfigError(f"{setting} is empty, so nothing would learn.", setting)
    for name in trained:
        if name in policies:
            continue
        if name in settings.policy_entries:
            raise ConfigError(f"{setting} has {name!r}, which is scripted and so cannot learn.", setting)
        raise ConfigError(f"{setting} has {name!r}, which is not among {policies}.", setting)
    return trained


def own_settings(settings: Settings, name: str, entry: Entry, *, idle: bool) -> Settings:
    """The run's settings with the policy's own laid over them.

    An `idle` policy is one that is frozen from the start. One that a restore freezes keeps its learning settings for
    later.
    """
    place = _place(settings, name)
    _check_keys(type(settings), entry, place, idle=idle)
    not_settings = [*SPACE_KEYS, *SOURCE_KEYS]
    if "checkpoint" in entry:  # these are laid over the stored policy's instead
        not_settings += MODULE_SETTINGS
    changes = {key: value for key, value in entry.items() if key not in not_settings}
    if not changes:
        return settings
    try:
        return parse(tree.merge(_inherited(settings, changes), changes), type(settings))
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}", "multiagent") from None


def _check_keys(schema: type[Settings], entry: Entry, place: str, *, idle: bool) -> None:
    learning = [name for name in schema.names() if name in PER_POLICY or name not in COMMON]
    known = [*MODULE_SETTINGS, "observation_filter", *learning, *SPACE_KEYS, *SOURCE_KEYS, "scripted"]
    for key in entry:
        if key in learning and idle:
            raise no_effect(f"{place}.{key}", "the policy is frozen", "multiagent")
        if key == "observation_filter" and "checkpoint" in entry:
            raise no_effect(f"{place}.{key}", "a policy with a checkpoint keeps the filter there", "multiagent")
        if key == "policy_id" and "checkpoint" not in entry:
            raise no_effect(f"{place}.{key}", "the policy has no checkpoint", "multiagent")
        if key not in known:
            hint = suggestion(key, known) or f" It takes: {', '.join(known)}."
            raise ConfigError(f"{place} cannot have its own {key!r}.{hint}", "multiagent")


def _inherited(settings: Settings, changes: Entry) -> dict[str, Any]:
    """The run's settings, without those that were written for a module or a core that `changes` replace."""
    inherited = settings.as_dict()
    for switch in idle_switches(type(settings), inherited, changes):
        inherited.pop(switch, None)
    if "rl_module" in changes:
        inherited["model"] = {}
        inherited["rl_module_config"] = {}
    model = changes.get("model")
    if isinstance(model, dict) and "core" in model and model["core"] != settings.model.core:
        inherited["model"] |= {"core_config": {}, "use_lstm": None}
    return inherited


@contextmanager
def naming_the_opponent(settings: Settings, name: str) -> Iterator[None]:
    """Any text that names no player is taken for a path, so a mistyped player fails as a checkpoint."""
    try:
        yield
    except CheckpointError as error:
        if not settings.self_play or name == MAIN:
            raise
        raise CheckpointError(f"{_place(settings, name)}: {error} An opponent is {PLAYER_FORMS}.") from None


def _place(settings: Settings, policy: str) -> str:
    return f"self_play.opponents.{policy}" if settings.self_play else f"multiagent.policies.{policy}"
