"""Finding the action masks that a multi-agent env keeps outside its observations and its infos."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from ray_rl.core.errors import EnvFault
from ray_rl.envs.masks import MASK, METHOD, can_call, shows_mask
from ray_rl.envs.multi_agent import AdapterWrapper, AECAdapter, MultiAgentAdapter, adapter_for
from ray_rl.envs.rendering import layers_of
from ray_rl.envs.turn import Agent, Turn

MasksOf = Callable[[Collection[Agent]], Mapping[Agent, Any]]  # for the agents that are to act


def with_agent_masks(env: Any) -> Any:
    """The env itself, unless it has an `action_masks` method, or a wrapper hides an AEC env's masks."""
    adapter = adapter_for(env)
    assert adapter
    layers = [layer for layer in layers_of(adapter.env) if adapter_for(layer)]
    for layer in reversed(layers):
        method: Any = getattr(layer, METHOD, None)
        if can_call(method, arguments=1):
            return _AgentMasks(adapter, partial(_for_each, method))
        if can_call(method, arguments=0):
            return _AgentMasks(adapter, partial(_for_all, method))
    for layer in reversed(layers[:-1]):
        if _has_hidden_masks(layer, layers[-1]):
            return _AgentMasks(adapter, partial(_observed, layer))
    return env


def _has_hidden_masks(layer: Any, outermost: Any) -> bool:
    if not (isinstance(adapter_for(layer), AECAdapter) and callable(outermost.observation_space)):
        return False
    agents = getattr(layer, "possible_agents", ())
    if not agents or agents != getattr(outermost, "possible_agents", ()):
        return False
    return all(
        shows_mask(layer.observation_space(agent))
        and not shows_mask(outermost.observation_space(agent))
        and layer.action_space(agent) == outermost.action_space(agent)
        for agent in agents
    )


def _observed(layer: Any, agents: Collection[Agent]) -> dict[Agent, Any]:
    return {agent: layer.observe(agent)[MASK] for agent in agents}


def _for_each(method: Callable[[Agent], Any], agents: Collection[Agent]) -> dict[Agent, Any]:
    return {agent: method(agent) for agent in agents}


def _for_all(method: Callable[[], Any], agents: Collection[Agent]) -> Mapping[Agent, Any]:
    masks = method()
    if isinstance(masks, Mapping) and any(agent in masks for agent in agents):
        return masks
    if len(agents) > 1:
        raise EnvFault(0, f"{len(agents)} agents act at once, so {METHOD}() should return a dict by agent")
    return dict.fromkeys(agents, masks)


class _AgentMasks(AdapterWrapper):
    def __init__(self, inner: MultiAgentAdapter, masks_of: MasksOf) -> None:
        super().__init__(inner)
        self._masks_of = masks_of

    def observe(self) -> Turn:
        turn = super().observe()
        unmasked = []
        for agent, seen in turn.observations.items():
            in_observation = isinstance(seen.obs, Mapping) and MASK in seen.obs
            if seen.mask is None and not in_observation:
                unmasked.append(agent)
        if unmasked:
            masks = self._masks_of(list(turn.observations))
            for agent in unmasked:
                turn.observations[agent] = turn.observations[agent]._replace(mask=masks.get(agent))
        return turn
