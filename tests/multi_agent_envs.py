"""Multi-agent envs whose right answers can be worked out on paper.

An observation is [agent's number, its own turns].
"""

from collections import Counter as Tally

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import ray_rl

SPACE = spaces.Box(0, 1000, (2,))


class Scripted:
    metadata = {"render_modes": ["rgb_array"], "name": "scripted"}  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return SPACE

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([self.possible_agents.index(agent), self.turns[agent]], np.float32)

    def render(self):
        """Grey, brighter by 20 with each step, as a Counter's."""
        return np.full((32, 48, 3), 20 * (self.t % 12) + 10, np.uint8) if self.render_mode == "rgb_array" else None

    def close(self):
        pass


class Comings(Scripted, ParallelEnv):
    """A leaves after step 4, B stays, C joins after step 6, and step 10 truncates. Agent n earns 10**n a step."""

    def __init__(self, agents=("A", "B", "C")):
        self.possible_agents = list(agents)

    def reset(self, seed=None, options=None):
        self.t, self.turns, self.agents = 0, Tally(), self.possible_agents[:2]
        return {agent: self.observe(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        a, _, c = self.possible_agents
        self.t += 1
        self.turns.update(self.agents)
        rewards = {agent: 10 ** self.possible_agents.index(agent) for agent in self.agents}
        seen = self.agents + [c] * (self.t == 6)
        terminated, truncated = {agent: agent == a and self.t == 4 for agent in seen}, dict.fromkeys(seen, self.t == 10)
        self.agents = [agent for agent in seen if not (terminated[agent] or truncated[agent])]
        return (
            {agent: self.observe(agent) for agent in seen},
            rewards,
            terminated,
            truncated,
            {agent: {} for agent in seen},
        )


class Turns(Scripted, AECEnv):
    """The agents move in the order that `order` spells. Every move pays *each* agent 1, and the last one truncates."""

    def __init__(self, order="ababa"):
        self.order, self.possible_agents = order, sorted(set(order))

    def reset(self, seed=None, options=None):
        self.t, self.turns, self.agents, self.agent_selection = 0, Tally(), self.possible_agents[:], self.order[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.truncations[agent]:
            self.t += 1  # so that a frame taken after a clean-up step would show
            return self._was_dead_step(action)
        assert action in (0, 1)
        self.t += 1
        self.turns[agent] += 1
        self._cumulative_rewards[agent], self.rewards = 0, dict.fromkeys(self.agents, 1)
        self._accumulate_rewards()
        self.truncations = dict.fromkeys(self.agents, self.t == len(self.order))
        self.agent_selection = self.order[self.t % len(self.order)]


class Unlike(Comings):
    """B has an observation and an action space of its own."""

    def observation_space(self, agent):
        return spaces.Discrete(11) if agent == "B" else SPACE

    def action_space(self, agent):
        return spaces.Box(-1, 1, (3,)) if agent == "B" else spaces.Discrete(2)

    def observe(self, agent):
        return self.t if agent == "B" else super().observe(agent)

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        return super().step(actions)


class Opposites(Comings):
    """A and C are paid for action 0 and B for action 1."""

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, {agent: float(action == (agent == "B")) for agent, action in actions.items()}, *rest


class TurnValue(ray_rl.RLModule):
    """V is 100 times the turns that the observation shows, plus the turns that its own state has counted."""

    def init_weights(self, rng):
        return {"logits": np.zeros(self.action_dist_size)}

    def initial_state(self):
        return {"n": np.zeros(())}

    def forward_exploration(self, ops, weights, inputs, state):
        obs = inputs["obs"]
        outputs = {"action_dist_inputs": 0 * obs + weights["logits"], "vf_preds": 100 * obs[:, 1] + state["n"]}
        return outputs, {"n": state["n"] + 1}
