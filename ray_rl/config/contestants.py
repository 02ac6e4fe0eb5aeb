"""Whoever plays without learning: a contestant in `baselines` or in a comparison, or an opponent in self-play."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ray_rl.config.values import as_text, lower, shown

RANDOM = "random"
PLAYER_FORMS = "random, a player's function or class, its name as 'module:name', or a checkpoint's path"
_CODE = re.compile(r"[\w.]+:[\w.]+")
_STORED = ("checkpoint", "policy_id", "model", "rl_module", "rl_module_config")


def contestant_entry(given: Any, name: str = "it") -> dict[str, Any]:
    """Any form of a player as an entry of `multiagent.policies`: `{"checkpoint": path}` or `{"scripted": player}`.

    The `ValueError` for anything else completes a sentence that begins with the setting.
    """
    if isinstance(given, Mapping):
        if "checkpoint" not in given and "scripted" not in given:
            raise ValueError(f"gives {name!r} neither 'scripted' nor 'checkpoint'")
        known = _STORED if "checkpoint" in given else ("scripted",)
        if unknown := given.keys() - known:
            key = min(unknown, key=str)
            raise ValueError(f"gives {name!r} the key {key!r}. Such a player takes: {', '.join(known)}")
        if not isinstance(given.get("checkpoint", ""), str | os.PathLike):
            raise ValueError(f"gives {name!r} a checkpoint that is no path")
        return {key: as_text(value) if key == "checkpoint" else value for key, value in given.items()}
    if isinstance(given, str) and lower(given) == RANDOM:
        return {"scripted": RANDOM}
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not _CODE.fullmatch(given)):
        return {"checkpoint": as_text(given)}
    if not (isinstance(given, str) or callable(given) or hasattr(given, "act")):
        raise ValueError(f"gives {name!r} {shown(given)!r:.60}. A player is {PLAYER_FORMS}")
    return {"scripted": given}


def baseline_entries(value: Any) -> dict[str, dict[str, Any]]:
    """One that is None is left out, which is how a resume drops it."""
    if not isinstance(value, Mapping):
        raise ValueError("should map a name to each contestant, as in {chance: random, last_week: runs/first}")
    entries = {}
    for name, given in value.items():
        if not str(name).strip() or "/" in str(name):
            raise ValueError(f"has the name {name!r}. A name is part of result keys, so it is text without a slash")
        if given is not None:
            entries[str(name)] = contestant_entry(given, str(name))
    return entries
