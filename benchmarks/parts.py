"""The manual's Elman core and a dense tokenizer, as a user would write them."""

import numpy as np

import ray_rl


class Elman(ray_rl.RecurrentCore):
    def init_weights(self, rng):
        rows = self.input_size + self.size
        return {"kernel": rng.normal(scale=rows**-0.5, size=(rows, self.size)), "bias": np.zeros(self.size)}

    def step(self, ops, weights, x, state):
        h = ops.tanh(ops.concat([x, state["h"]]) @ weights["kernel"] + weights["bias"])
        return h, {"h": h}


class Dense(ray_rl.Tokenizer):
    output_size = 64

    def init_weights(self, rng):
        rows = self.observation_space.shape[0]
        return {
            "kernel": rng.normal(scale=rows**-0.5, size=(rows, self.output_size)),
            "bias": np.zeros(self.output_size),
        }

    def forward(self, ops, weights, obs):
        return ops.tanh(obs @ weights["kernel"] + weights["bias"])


class BuiltInElman(Elman):
    """The same, which ray_rl takes for a core of its own."""

    __module__ = "ray_rl.modules.cores.elman"
