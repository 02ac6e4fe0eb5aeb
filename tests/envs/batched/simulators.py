"""Scripted batched simulators, each with the shape of a real one's interface."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector.utils import batch_space

LIMIT = 12


class Approach:
    """`x` starts at 0 and goes a quarter of the way to 1 in each step, which pays the `x` that it began at.

    It takes and gives tensors, writes over them, and never shows the observation at its time limit.
    """

    metadata = {"autoreset_mode": "SameStep"}  # noqa: RUF012
    single_observation_space = Box(0, 1, (1,))
    single_action_space = Discrete(2)

    def __init__(self, num_envs=4):
        self.num_envs = num_envs
        self.x = torch.zeros(num_envs, 1)
        self.steps = torch.zeros(num_envs, dtype=torch.int64)
        self.closed = False

    def reset(self, *, seed=None, options=None):
        self.x.zero_()
        self.steps.zero_()
        return self.x, {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        assert len(actions) == self.num_envs
        reward = self.x[:, 0].clone()
        self.x += (1 - self.x) / 4
        self.steps += 1
        truncated = self.steps == LIMIT
        info = self.info()
        self.x[truncated] = 0
        self.steps[truncated] = 0
        return self.x, reward, torch.zeros_like(truncated), truncated, info

    def info(self):
        odd = torch.arange(self.num_envs) % 2 == 1
        return {"is_success": odd, "cost": 2.0 * odd, "log": {"steps": self.steps.clone(), "level": torch.tensor(3.0)}}

    def close(self):
        self.closed = True


class IsaacLab(gym.Env):
    """A `gym.Env` with the batch's spaces, groups of observations, unbounded actions and one dict of extras."""

    def __init__(self, finite_horizon=False, compute_final_obs=False):
        self.cfg = SimpleNamespace(is_finite_horizon=finite_horizon, compute_final_obs=compute_final_obs)
        self.num_envs = 4
        self.episode_length_buf = torch.zeros(4, dtype=torch.int64)
        self.single_observation_space = Dict(policy=Box(-np.inf, np.inf, (1,)), critic=Box(-np.inf, np.inf, (2,)))
        self.single_action_space = Box(-np.inf, np.inf, (3,))
        self.observation_space = batch_space(self.single_observation_space, 4)
        self.action_space = batch_space(self.single_action_space, 4)
        self.extras = {}

    def reset(self, seed=None, options=None):
        self.episode_length_buf[:] = 0
        return self.observe(), self.extras

    def step(self, action):
        assert action.to("cpu").shape == (4, 3)
        self.episode_length_buf += 1
        time_outs = self.episode_length_buf >= 3
        if time_outs.any() and self.cfg.compute_final_obs:
            self.extras["final_obs"] = self.observe()
        self.episode_length_buf[time_outs] = 0
        return self.observe(), torch.ones(4), torch.zeros(4, dtype=torch.bool), time_outs, self.extras

    def observe(self):
        steps = self.episode_length_buf[:, None].float()
        return {"policy": steps, "critic": steps.repeat(1, 2)}


class Puffer:
    """A native env: its agents are the batch, its arrays are buffers, and its info is a list of logs."""

    emulated = False
    single_observation_space = Box(0, 3, (1,))
    single_action_space = Discrete(2)

    def __init__(self):
        self.num_agents = self.agents_per_batch = 4
        self.agent_ids = np.arange(4)
        self.driver_env = self
        self.observations = np.zeros((4, 1), np.float32)
        self.truncations = np.zeros(4, bool)

    def reset(self, seed=None):
        self.observations[:] = 0
        return self.observations, []

    def step(self, actions):
        self.observations += 1
        self.truncations[:] = self.observations[:, 0] == 3
        self.observations[self.truncations] = 0
        return self.observations, np.ones(4, np.float32), np.zeros(4, bool), self.truncations, [{"score": 7.0}]


@dataclass
class State:
    obs: np.ndarray
    reward: np.ndarray
    done: np.ndarray
    metrics: dict = field(default_factory=dict)
    info: dict = field(default_factory=dict)


class Brax:
    """Pure functions with one flag for both kinds of ending, as they are behind Brax's and Playground's wrappers."""

    action_size = 2
    observation_size = 1
    episode_length = 3

    def __init__(self, batch_size=4):
        self.batch_size = batch_size

    def reset(self, rng):
        zeros = np.zeros(4, np.float32)
        return State(zeros[:, None], zeros, zeros, info={"first_obs": zeros[:, None], "truncation": zeros})

    def step(self, state, action):
        obs = state.obs + 1
        done = np.float32(obs[:, 0] == self.episode_length)
        obs = np.where(done[:, None], state.info["first_obs"], obs)
        return replace(state, obs=obs, reward=np.ones(4), done=done, info=state.info | {"truncation": done})


# As much of JAX as runs those functions on NumPy's arrays.
JAX = SimpleNamespace(jit=lambda function: function, random=SimpleNamespace(PRNGKey=int))
