"""RLlib's ways to write an entry of `multiagent.policies`: a `PolicySpec`, or a tuple of the same four things."""

from collections.abc import Mapping
from typing import Any

from ray_rl.config.multiagent import SPACE_KEYS
from ray_rl.config.values import shown
from ray_rl.rllib.settings.record import Translation

_SETTING = "multiagent.policies"


def as_mapping(result: Translation, name: str, entry: Any) -> Mapping[str, Any]:
    """A policy's own settings, still under the names that were written."""
    if hasattr(entry, "policy_class"):
        entry = (entry.policy_class, entry.observation_space, entry.action_space, entry.config)
    if isinstance(entry, Mapping | None):
        return entry or {}
    if not (isinstance(entry, tuple | list) and len(entry) == 4):
        forms = "its settings, or to (None, observation space, action space, settings)"
        result.refuse(_SETTING, f" should map each id to {forms}, but gives {name!r} {shown(entry)!r:.80}")
        return {}
    cls, *spaces, config = entry
    if cls is not None:
        advice = "Put None there, and use its config's model or rl_module"
        result.refuse(_SETTING, f" gives {name!r} a policy class. {advice}")
    given = {key: space for key, space in zip(SPACE_KEYS, spaces, strict=True) if space is not None}
    return given | dict(config or {})
