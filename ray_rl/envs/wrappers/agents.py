"""The `agents_from_tuple` preset, for Gymnasium envs that hold several agents in Tuples, such as lbforaging's."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ray_rl.config.options import parameters_of
from ray_rl.core.errors import ConfigError
from ray_rl.envs.rendering import RGB


class AgentsFromTuple(ParallelEnv):
    """Makes several agents of an env whose observations and actions are Tuples with an entry for each. They are named
    `agent_0`, `agent_1` and so on.

    A reward or a flag that is one value holds for every agent. They all stay until the last has ended.
    """

    def __init__(self, env: Any) -> None:
        observations: Any = getattr(env, "observation_space", None)
        actions: Any = getattr(env, "action_space", None)
        are_tuples = isinstance(observations, spaces.Tuple) and isinstance(actions, spaces.Tuple)
        if not (are_tuples and len(observations) == len(actions)):
            raise ConfigError("needs Tuples of observations and of actions, with one entry in each for every agent.")
        self.env = env
        self.metadata = env.metadata
        self.render_mode = env.render_mode
        self.possible_agents = [f"agent_{number}" for number in range(len(env.action_space))]
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent(obs), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        obs, reward, terminated, truncated, info = self.env.step(tuple(actions[agent] for agent in self.agents))
        over = bool(np.logical_or(terminated, truncated).all())
        if over:
            self.agents = []
        rewards = self._for_each(reward)
        terminations = self._for_each(np.logical_and(terminated, over))
        truncations = self._for_each(np.logical_and(truncated, over))
        return self._by_agent(obs), rewards, terminations, truncations, self._infos(info)

    def state(self) -> Any:
        return self.env.get_wrapper_attr("state")()

    def render(self) -> Any:
        """lbforaging and rware still take the mode as an argument."""
        inner = self.env.unwrapped
        return inner.render(mode=RGB) if "mode" in parameters_of(inner.render) else self.env.render()

    def close(self) -> None:
        self.env.close()

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

    def _for_each(self, values: Any) -> dict[str, Any]:
        """From a value for each agent, or one for all."""
        return self._by_agent(np.broadcast_to(values, len(self.possible_agents)).tolist())

    def _infos(self, info: dict[str, Any]) -> dict[str, Any]:
        """Every agent gets the env's info, with its own entry of any action mask."""
        if "action_mask" not in info:
            return dict.fromkeys(self.possible_agents, info)
        return {agent: info | {"action_mask": mask} for agent, mask in self._by_agent(info["action_mask"]).items()}
