"""The `multiagent` settings."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from ray_rl.config.values import Section, as_text, name_or_callable

SPACE_KEYS = ("observation_space", "action_space")
SOURCE_KEYS = ("checkpoint", "policy_id")  # These say where a policy's starting weights come from.
_MAPPING_FORMS = "a function, its name as 'module:name', or a table from agents to policies"


def _policy(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, Mapping | None):
        raise ValueError("should map each id to its settings")
    own = entry or {}
    return {key: as_text(value) for key, value in own.items() if value is not None or key not in SOURCE_KEYS}


def _policies(value: Any) -> Any:
    if isinstance(value, set | frozenset | list | tuple):
        value = dict.fromkeys(_ids(value))
    if isinstance(value, Mapping):
        return {str(name): _policy(entry) for name, entry in value.items()} or None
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
