"""The `multiagent` settings."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from ray_rl.config.values import Section, as_text, name_or_callable
from ray_rl.rllib.settings.translation import canonical

SPACE_KEYS = ("observation_space", "action_space")
SOURCE_KEYS = ("checkpoint", "policy_id")  # These say where a policy's starting weights come from.
_MAPPING_FORMS = "a function, its name as 'module:name', or a table from agents to policies"


def _policy(name: str, entry: Any) -> dict[str, Any]:
    """A policy's own settings as a dict, from any of RLlib's forms: a dict, a tuple or a `PolicySpec`."""
    if hasattr(entry, "policy_class"):
        entry = (entry.policy_class, entry.observation_space, entry.action_space, entry.config)
    if isinstance(entry, tuple | list) and len(entry) == 4:
        cls, *spaces, config = entry
        if cls is not None:
            raise ValueError(f"gives {name!r} a policy class. Put None there, and use its config's model or rl_module")
        entry = {key: space for key, space in zip(SPACE_KEYS, spaces, strict=True) if space is not None}
        entry |= dict(config or {})
    if not isinstance(entry, Mapping | None):
        raise ValueError("should map each id to its settings, or to (None, observation space, action space, settings)")
    own = canonical(entry or {}, f"multiagent.policies.{name}.")
    return {key: as_text(value) for key, value in own.items() if value is not None or key not in SOURCE_KEYS}


def _policies(value: Any) -> Any:
    if isinstance(value, set | frozenset | list | tuple):
        value = dict.fromkeys(_ids(value))
    if isinstance(value, Mapping):
        return {str(name): _policy(name, entry) for name, entry in value.items()} or None
    return value


def _ids(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))  # A set's order differs between processes.
    return [str(name) for name in value] if isinstance(value, list | tuple) else value


class MultiAgentSettings(Section):
    policies: Annotated[dict[str, dict[str, Any]] | None, BeforeValidator(_policies)] = None
    """The policy ids, each with any settings of its own. If left out, agents with equal spaces share a policy."""

    policy_mapping_fn: Annotated[Any, name_or_callable(_MAPPING_FORMS, Mapping)] | None = None
    """Chooses each agent's policy in each episode: a function of the agent id (and the episode), or a table."""

    policies_to_train: Annotated[list[str] | None, BeforeValidator(_ids)] = None
    """The ids of the policies that learn; the others are frozen. If left out, all of them learn."""
