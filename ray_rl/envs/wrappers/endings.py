"""How episodes end: an env's own time limit, and the settings `horizon` and `no_done_at_end`."""

import math
from numbers import Real
from typing import Any

import gymnasium as gym

from ray_rl.envs.multi_agent import AdapterWrapper, MultiAgentAdapter, adapter_for
from ray_rl.envs.rendering import layers_of
from ray_rl.envs.returned import checked_step
from ray_rl.envs.turn import Agent, Ending, Turn

# Where Gymnasium's wrapper and vector envs, PettingZoo, MiniGrid and POPGym keep their limits.
_LIMITS = ("_max_episode_steps", "max_episode_steps", "max_cycles", "max_steps", "max_episode_length")


def time_limit(env: Any) -> int:
    """A number of env steps that the time limits of an env and its wrappers keep within, or 0 if they declare none."""
    declared: list[Any] = []
    for layer in layers_of(env):
        declared += [getattr(layer, name, None) for name in _LIMITS]
        declared.append(getattr(getattr(layer, "spec", None), "max_episode_steps", None))
        if hasattr(getattr(layer, "ale", None), "getInt"):
            declared.append(layer.ale.getInt("max_num_frames_per_episode"))
    finite = [int(float(each)) for each in declared if isinstance(each, Real) and math.isfinite(each)]
    longest = max(finite, default=0)
    # In a turn-based env, a cycle has a step for each agent.
    return longest * max(len(getattr(env, "possible_agents", None) or ()), 1)


def with_endings(env: Any, *, horizon: int | None, no_done_at_end: bool) -> Any:
    """Truncate episodes after `horizon` env steps. With `no_done_at_end`, every termination is a truncation too."""
    adapter = adapter_for(env)
    limit = horizon or math.inf
    return _AllAgents(adapter, limit, no_done_at_end) if adapter else _OneAgent(env, limit, no_done_at_end)


class _OneAgent(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, horizon: float, only_truncates: bool) -> None:
        super().__init__(env)
        self._horizon = horizon
        self._only_truncates = only_truncates
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = checked_step(0, self.env.step(action))
        self._steps += 1
        if self._only_truncates:
            truncated = terminated or truncated
            terminated = False
        return obs, reward, terminated, truncated or self._steps >= self._horizon, info


class _AllAgents(AdapterWrapper):
    def __init__(self, inner: MultiAgentAdapter, horizon: float, only_truncates: bool) -> None:
        super().__init__(inner)
        self._horizon = horizon
        self._only_truncates = only_truncates
        self._steps = 0

    def reset(self, seed: int | None, **keywords: Any) -> None:
        super().reset(seed, **keywords)
        self._steps = 0

    def act(self, actions: dict[Agent, Any]) -> None:
        super().act(actions)
        self._steps += 1

    def observe(self) -> Turn:
        turn = super().observe()
        if self._steps >= self._horizon and not turn.over:
            turn.rewards |= self.pending_rewards()
            turn.infos = {**self.infos(), **turn.infos}  # for the agents that were waiting for their turn
            turn.endings |= {agent: Ending(False, each.obs, each.mask) for agent, each in turn.observations.items()}
            turn.observations = {}
            turn.over = Ending(terminated=False)
        if self._only_truncates:
            turn.endings = {agent: ending._replace(terminated=False) for agent, ending in turn.endings.items()}
            turn.over = turn.over and Ending(terminated=False)
        return turn
