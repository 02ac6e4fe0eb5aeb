"""All that `Policy.act` does, for a batch, as one torch module: from the env's observation to the env's action.

The network's code is shared with training. Pre- and post-processing use NumPy there, so they are rewritten here.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ray_rl.backends import get_backend
from ray_rl.cli.export.actions import distribution, likeliest
from ray_rl.core import Weights, tree
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import Network
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.spaces.images import ImageLayout
from ray_rl.modules.spaces.masks import MASK
from ray_rl.modules.spaces.observations import Leaf
from ray_rl.modules.stateless import StateRows

_EXAMPLE_BATCH = 3  # torch would take a batch of 1 for a fixed size


class Graph(nn.Module):
    """A policy as a torch module. The recurrent state and previous action are one vector, `state`, reset by `first`."""

    def __init__(self, module_spec: ModuleSpec, weights: Weights, *, with_distribution: bool) -> None:
        super().__init__()
        self._with_distribution = with_distribution
        self._exploration = weights.exploration
        self._module_spec = module_spec
        self._ops = get_backend("torch")
        network = Network(module_spec, self._ops)
        self._network = network
        network.load_buffers(weights)
        used = {name: array for name, array in weights.group("weights").items() if network.needed_for_acting(name)}
        self._weights = tree.unflatten(tree.apply(self._ops.asarray, used))
        self._normaliser = Normaliser(weights.group("statistics"), self._ops)
        self._parts = nn.ModuleList(part.module for part in network.natives.values())  # type: ignore[attr-defined]

        self._rows = StateRows(network)
        self._initial = tree.apply(self._ops.asarray, self._rows.initial)
        self._sizes = self._rows.sizes
        self._input_names = list(self.example())

    def example(self) -> dict[str, Tensor]:
        observations = self._module_spec.observations
        size = _EXAMPLE_BATCH
        inputs = {}
        for name, leaf in observations.leaves.items():
            shape = (size, *leaf.space.shape)
            if leaf.choices:
                inputs[name] = np.full(shape, leaf.space.start, np.int64)
            else:
                inputs[name] = np.zeros(shape, np.float32 if leaf.space.dtype.kind == "f" else leaf.space.dtype)
        if observations.masks.source:
            inputs[MASK] = np.ones((size, observations.masks.width), bool)
        if "prev_reward" in self._module_spec.previous_inputs:
            inputs["reward"] = np.zeros(size, np.float32)
        if self._sizes:
            inputs |= {"state": np.zeros((size, sum(self._sizes)), np.float32), "first": np.ones(size, bool)}
        return tree.apply(torch.from_numpy, inputs)

    def forward(self, arrays: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(self.outputs(dict(zip(self._input_names, arrays, strict=True))).values())

    def outputs(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        leaves = self._module_spec.observations.leaves
        obs: tree.Tree = {name: _to_column(leaf, given[name]) for name, leaf in leaves.items()}
        inputs: tree.Tree = {"obs": obs}
        if MASK in given:
            inputs["obs"][MASK] = given[MASK]
        memory = self._unpack_state(given["state"], given["first"]) if self._sizes else self._initial
        previous, state = self._rows.for_network(memory)
        inputs |= previous
        if "reward" in given:
            inputs["prev_reward"] = given["reward"][:, None]

        stepped, after = self._network.step(self._weights, self._normaliser.inputs(inputs), state, training=False)
        actions = self._module_spec.actions
        outputs, features = likeliest(actions, stepped["action_dist_inputs"])
        if self._sizes:
            pieces = zip(self._rows.leaves_after(after, features), self._sizes, strict=True)
            outputs["next_state"] = torch.cat([leaf.float().reshape(-1, size) for leaf, size in pieces], 1)
        if self._with_distribution:
            outputs |= distribution(actions, stepped["action_dist_inputs"], self._exploration)
        return outputs

    def _unpack_state(self, state: Tensor, first: Tensor) -> tree.Tree:
        initial = tree.leaves(self._initial)
        state = torch.where(first[:, None], torch.cat([leaf.float().flatten() for leaf in initial]), state)
        pieces = zip(state.split(self._sizes, 1), initial, strict=True)
        leaves = [piece.contiguous().view(-1, *like.shape).to(like.dtype) for piece, like in pieces]
        return tree.from_leaves(self._initial, leaves)


def _to_column(leaf: Leaf, x: Tensor) -> Tensor:
    if leaf.choices:
        return x - torch.tensor(np.asarray(leaf.space.start, np.int64))
    return _shrink(leaf.image, x.float(), integer=leaf.dtype is np.uint8) if leaf.image else x.float()


def _shrink(layout: ImageLayout, x: Tensor, *, integer: bool) -> Tensor:
    pixels = math.prod(layout.factors)
    if pixels == 1:
        return x
    for axis, (size, factor) in enumerate(zip(layout.shape, layout.factors, strict=True), 1):
        if factor > 1:
            rows = torch.arange(math.ceil(size / factor) * factor).clamp(max=size - 1)
            x = x.index_select(axis, rows).unflatten(axis, (-1, factor)).sum(axis + 1)
    return ((x + pixels // 2 + 0.5) / pixels).floor() if integer else x / pixels
