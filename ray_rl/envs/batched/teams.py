"""VMAS's simulators: a batch of worlds, each with several agents, which resets none of them by itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ray_rl.core import tree
from ray_rl.envs.batched.arrays import converter_like, to_numpy
from ray_rl.envs.batched.base import Simulator, Step, has, innermost, refusal
from ray_rl.envs.batched.spaces import in_gymnasium
from ray_rl.envs.rendering import RGB


class Teams(Simulator):
    """Each agent in each world is an env, so they all share one policy, and each learns from its own rewards.

    Neighbouring envs are different agents in different worlds. So the first few, which evaluation plays, are
    independent of each other, and stand for the whole team.
    """

    def __init__(self, env: Any) -> None:
        env = innermost(env)
        observations = _by_agent(in_gymnasium(env.observation_space).spaces)
        actions = _by_agent(in_gymnasium(env.action_space).spaces)
        for spaces in (observations, actions):
            if other := next((agent for agent, space in enumerate(spaces) if space != spaces[0]), None):
                raise refusal(
                    env,
                    f"has agents with different spaces, {spaces[0]} and {spaces[other]}, but the agents of a batched "
                    "simulator share one policy. For a policy each, give one world as a PettingZoo env.",
                )
        super().__init__(env, env.num_envs * len(actions), observations[0], actions[0], AutoresetMode.SAME_STEP)
        turn, self._worlds = np.divmod(np.arange(self.num_envs), env.num_envs)
        self._agents = (turn + self._worlds) % len(actions)
        self._ids = np.empty((len(actions), env.num_envs), np.int64)
        self._ids[self._agents, self._worlds] = np.arange(self.num_envs)
        self._to_own: Any = converter_like(env.steps)

    @staticmethod
    def fits(env: Any) -> bool:
        is_batch = env is innermost(env) or hasattr(env, "single_action_space")  # one of its wrappers is a single env
        return is_batch and has(innermost(env), "reset_at", "get_from_scenario", "n_agents")

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        if options:
            raise ValueError("VMAS's reset takes no options")
        obs, infos = self.env.reset(seed=None if seed is None else seed % 2**32, return_info=True)
        return self._rows(obs), self._info(infos)

    def step(self, actions: Any) -> Step:
        env = self.env
        obs, reward, *flags, infos = env.step([self._to_own(actions[ids]) for ids in self._ids])
        if len(flags) == 2:
            terminated, truncated = to_numpy(flags)
        else:
            truncated = to_numpy(env.steps) >= (env.max_steps or np.inf)
            terminated = to_numpy(flags[0]) & ~truncated
        obs = self._rows(obs)
        info = self._info(infos)
        ended = terminated | truncated
        if ended.any():
            info["final_obs"] = obs
            obs = self._after_resetting(ended)
        return obs, self._rows(reward), terminated[self._worlds], truncated[self._worlds], info

    def _after_resetting(self, ended: np.ndarray) -> Any:
        if ended.all():
            return self._rows(self.env.reset())
        for world in np.flatnonzero(ended).tolist():
            self.env.reset_at(world, return_observations=False)
        (obs,) = self.env.get_from_scenario(get_observations=True, get_rewards=False, get_infos=False, get_dones=False)
        return self._rows(obs)

    def _rows(self, values: Any) -> Any:
        """From each agent's arrays, `[worlds, ...]`, to `[envs, ...]`."""
        return tree.apply(self._stacked, *_by_agent(to_numpy(values)))

    def _stacked(self, *arrays: np.ndarray) -> np.ndarray:
        return np.stack(arrays)[self._agents, self._worlds]

    def _info(self, infos: Any) -> dict[str, Any]:
        """The entries that every agent has for every world."""
        by_agent = [tree.flatten(info) for info in _by_agent(to_numpy(infos))]
        info = {}
        for path, first in by_agent[0].items():
            arrays: list[Any] = [own.get(path) for own in by_agent]
            if np.shape(first)[:1] == (self.env.num_envs,) and all(np.shape(each) == first.shape for each in arrays):
                info[path] = self._stacked(*arrays)
        return info

    def _frame(self, index: int) -> Any:
        return self.env.render(mode=RGB, env_index=int(self._worlds[index]))


def _by_agent(values: Any) -> list[Any]:
    return list(values.values() if isinstance(values, Mapping) else values)
