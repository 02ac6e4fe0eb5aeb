"""A tokenizer and a recurrent core of your own. Each is written once and runs in torch, TensorFlow and NumPy."""

import gymnasium as gym
import numpy as np

import ray_rl


class Embedding(ray_rl.Tokenizer):
    """A learned vector for each value of a Discrete observation, which arrives one-hot."""

    def __init__(self, observation_space: gym.spaces.Discrete, size: int = 16) -> None:
        super().__init__(observation_space)
        self.output_size = size

    def init_weights(self, rng: np.random.Generator) -> dict:
        return {"table": rng.normal(size=(self.observation_space.n, self.output_size))}

    def forward(self, ops, weights, obs):
        return obs @ weights["table"]


class MinimalGate(ray_rl.RecurrentCore):
    """The minimal gated unit (Zhou et al. 2016): one gate both forgets and writes."""

    def init_weights(self, rng: np.random.Generator) -> dict:
        shape = (self.input_size + self.size, self.size)
        return {name: rng.normal(scale=shape[0] ** -0.5, size=shape) for name in ("gate", "candidate")}

    def state_specs(self) -> dict:
        return {"h": ray_rl.Spec("b hidden", hidden=self.size)}

    def step(self, ops, weights, x, state):
        gate = ops.sigmoid(ops.concat([x, state["h"]]) @ weights["gate"])
        candidate = ops.tanh(ops.concat([x, gate * state["h"]]) @ weights["candidate"])
        h = (1 - gate) * state["h"] + gate * candidate
        return h, {"h": h}
