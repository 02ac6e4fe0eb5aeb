"""Laying new settings over stored ones."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ray_rl.algorithms import ALGORITHMS, find_algorithm
from ray_rl.algorithms.base import Algorithm
from ray_rl.config import code, stored
from ray_rl.config.loggers import by_name
from ray_rl.config.needs import idle_switches
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError
from ray_rl.resolver.trust import Trust, baselines_to_keep, check_places, filled, with_code_held_back
from ray_rl.rllib.settings.translation import translate


def resolve(
    as_stored: Mapping[str, Any], changes: Mapping[str, Any], trust: Trust, *, held: Collection[str] = ()
) -> dict[str, Any]:
    """Any of a run's stored settings, with `changes` laid over them. Both are under ray_rl's own names.

    `held` are the policies that the stored checkpoint has.
    """
    changes = dict(changes)
    kept = _unreplaced(as_stored, changes)
    if "loggers" in changes:  # they are merged, like any mapping, but an empty setting turns them all off
        changes["loggers"] = by_name(changes["loggers"])
        if not changes["loggers"]:
            kept["loggers"] = {}
    if "env" in kept and "evaluation_config" in kept:
        kept["evaluation_config"] = _unreplaced(kept["evaluation_config"], changes.get("evaluation_config") or {})
        kept = _for_new_envs(kept, changes)
    if kept.get("self_play") and isinstance(changes.get("self_play"), dict):
        kept["self_play"] = _without_replaced_opponents(kept["self_play"], changes["self_play"])
    if kept.get("baselines"):
        kept["baselines"] = baselines_to_keep(kept["baselines"], changes)
    if "algorithm" in changes:
        kept = _carried_over(kept, find_algorithm(changes["algorithm"]))

    decoded = stored.decode(kept)
    if Trust.CODE not in trust:
        decoded = with_code_held_back(decoded)
    config = filled(tree.merge(decoded, changes), trust)
    check_places(translate(config).settings, changes, trust, held)  # translated, so that no alias hides one
    if "algorithm" in config:
        for switch in idle_switches(find_algorithm(config["algorithm"]).settings_type, kept, changes):
            config.pop(switch, None)
    return config


def is_available(name: str, as_stored: Any, trust: Trust) -> bool:
    """Whether a stored setting, which may be code, can be had without the caller giving it again."""
    value = with_code_held_back(stored.decode(as_stored), name)
    return not isinstance(value, stored.Placeholder) or (value.kind == "import" and Trust.CODE in trust)


def _unreplaced(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings without those that a change replaces whole: resources, and `stop`, which was usually met."""
    whole = {name for name in changes if name == "stop" or str(name).startswith("custom_resources")}
    if changes.get("constraints") == {}:  # laid over the stored ones, it would change nothing
        whole.add("constraints")
    is_listed = changes.get("evaluation_scenarios") is not None or settings.get("evaluation_scenarios")
    if "evaluation_scenarios" in changes and is_listed:
        whole |= {"evaluation_duration", "evaluation_duration_unit"}  # a list of scenarios brings its own length
    return {name: value for name, value in settings.items() if name not in whole}


def _without_replaced_opponents(self_play: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    replaced = changes["opponents"] if isinstance(changes.get("opponents"), dict) else {}
    others = {name: entry for name, entry in self_play["opponents"].items() if name not in replaced}
    return self_play | {"opponents": others}


def _carried_over(settings: dict[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """The stored settings that another algorithm keeps: those that it has too, but not the old algorithm's defaults."""
    before = ALGORITHMS.get(str(settings["algorithm"]), algorithm)
    dropped = set()
    if before.settings_type is not algorithm.settings_type:
        defaults = {field.alias or name: field.default for name, field in before.settings_type.model_fields.items()}
        dropped = {name for name, value in settings.items() if value == defaults.get(name)}
        if _target_clock(before) is not _target_clock(algorithm):
            dropped.add("target_network_update_freq")
    kept = set(algorithm.settings_type.names()) - dropped
    return {name: value for name, value in settings.items() if name in kept}


def _target_clock(algorithm: type[Algorithm]) -> Any:
    """What gives `target_network_update_freq` its unit, which may be env steps, steps trained on, or batches."""
    return getattr(algorithm.settings_type, "target_update_interval", None)


def _for_new_envs(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    pool = settings["evaluation_config"]
    pool_changes = changes.get("evaluation_config") or {}
    training = _for_new_env(settings, settings["env"], changes, "")
    if "env" not in pool and "env" in changes:  # evaluation follows training to the new env
        pool_changes = {"env": changes["env"], **pool_changes}
    pool = _for_new_env(pool, pool.get("env", settings["env"]), pool_changes, "evaluation_config.")
    return training | {"evaluation_config": pool}


def _for_new_env(section: dict[str, Any], old: Any, changes: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Another `env` may be another task, or the same one by another name, so only the caller knows its `env_config`."""
    new = changes.get("env")
    if new is None or not section.get("env_config") or _names_same_code(old, new):
        return section
    if "env_config" not in changes:
        setting = f"{prefix}env_config"
        raise ConfigError(
            f"the stored {setting}, {stored.without_secrets(section['env_config'])!s:.300}, was for another env than "
            f"{code.label(new)}. Give all of it again, or clear it with {setting}={{}}.",
            setting,
        )
    return section | {"env_config": {}}


def _names_same_code(as_stored: Any, given: Any) -> bool:
    """Whether a setting that is given again may be the stored one.

    A script's module has several names, and a lambda none, so for an object only what it is called can tell.
    """
    old = stored.decode(as_stored)
    if isinstance(old, str) and isinstance(given, str):
        return old == given
    if isinstance(old, stored.Placeholder) and old.kind == "missing" and not isinstance(given, str):
        return True
    name = old.name if isinstance(old, stored.Placeholder) else str(old)
    return re.split("[:.]", name)[-1] == re.split("[:.]", code.label(given))[-1]
