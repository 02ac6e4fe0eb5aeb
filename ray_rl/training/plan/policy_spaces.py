"""A policy's spaces: those of its agents, or those that its entry gives."""

from typing import Any

from gymnasium import spaces

from ray_rl.core.errors import ConfigError
from ray_rl.envs.factory import EnvInfo
from ray_rl.envs.turn import Agent
from ray_rl.modules.module_spec import space_mismatch
from ray_rl.modules.spaces.masks import MASK, choices_of, has_mask
from ray_rl.training.plan.entries import Entry


def spaces_of(name: str, entry: Entry, agents: list[Agent], env: EnvInfo) -> tuple[Any, Any]:
    """The observation space and the action space. A policy that no agent uses takes those that all agents share."""
    candidates = agents or list(env.spaces)
    observations = _given_space(name, entry, "observation_space", candidates, env)
    actions = _given_space(name, entry, "action_space", candidates, env)
    first = env.spaces[candidates[0]]

    lacks_one = observations is None or actions is None
    if not agents and lacks_one and any(other != first for other in env.spaces.values()):
        raise ConfigError(
            f"no agent uses the policy {name!r}, so give it an observation_space and an action_space.", "multiagent"
        )
    for agent in agents[1:]:
        if problem := space_mismatch(env.spaces[agent], first, f"agent {agent!r}", f"agent {agents[0]!r}"):
            raise ConfigError(f"two agents cannot share the policy {name!r}: {problem}.", "multiagent")

    if observations is None:
        observations = first[0]
    if actions is None:
        actions = first[1]
    if observations is None or actions is None:
        problem = f"{env.source.name} declares no spaces for agent {candidates[0]!r}"
        raise ConfigError(
            f"{problem}. Give the policy {name!r} an observation_space and an action_space.", "multiagent"
        )
    return observations, actions


def _given_space(name: str, entry: Entry, key: str, agents: list[Agent], env: EnvInfo) -> Any:
    """It may be a Dict over the env's agents, of which the policy's first one counts."""
    space = entry.get(key)
    if isinstance(space, spaces.Dict) and space.spaces.keys() <= env.spaces.keys():
        return next((space[agent] for agent in agents if agent in space.spaces), None)
    if not isinstance(space, spaces.Space | None):
        raise ConfigError(f"multiagent.policies.{name}.{key} is not a Gymnasium space.", "multiagent")
    return space


def require_no_mask(env: EnvInfo, agents: list[Agent], observations: Any, actions: Any) -> None:
    """For a policy whose actions have no choices to mask. Masks in the infos may be meant for other agents."""
    others_have_choices = any(choices_of(theirs) for _, theirs in env.spaces.values())
    got_a_mask = any(env.first[agent].mask is not None for agent in env.first.keys() & agents)
    in_info = got_a_mask or (env.masks_in_info and not others_have_choices)
    if not has_mask(observations, in_info=in_info):
        return
    remedy = "Masks are for Discrete and MultiDiscrete actions"
    if isinstance(actions, spaces.MultiBinary):
        remedy = "Make the actions MultiDiscrete with 2 choices each, and give a flag for each choice"
    raise ConfigError(
        f"{env.source.name} gives an {MASK!r}, which cannot be applied to {actions}. {remedy}. If the env or your "
        "own module applies it, or if it is no mask, give it another name.",
        "env",
    )
