"""A tokenizer for MiniGrid that knows an object wherever in the view it is."""

import ray_rl

SIZE = 64


class WhatAndWhere(ray_rl.Tokenizer):
    """One dense layer over the view's cells, and over which codes any cell has."""

    output_size = SIZE

    def init_weights(self, rng):
        codes = self.observation_space["image"].nvec
        rows = {"where": codes.sum(), "what": codes[0, 0].sum()}
        return {name: rng.normal(scale=0.3, size=(n, SIZE)) for name, n in rows.items()}

    def forward(self, ops, weights, obs):
        cells = ops.reshape(obs["image"], (obs["image"].shape[0], -1, weights["what"].shape[0]))  # each is one-hot
        in_view = ops.minimum(ops.sum(cells, 1), 1.0)
        layout = obs["image"] / cells.shape[1] ** 0.5  # so that the many cells do not drown the few codes
        return ops.relu(layout @ weights["where"] + (2 * in_view - 1) @ weights["what"])
