"""What an algorithm needs a network to give, and the layers that give it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.config.model import ModelSettings
from ray_rl.core.tree import Tree
from ray_rl.modules.layers import MLP, layer_weights


@dataclass(frozen=True)
class Heads:
    """`policy` says how `action_dist_inputs` becomes an action.

    sampled        they are a distribution's parameters
    greedy         they rank Discrete actions; exploring takes a random one now and then
    deterministic  their tanh is a Box action; exploring adds noise
    squashed       they are a Gaussian's parameters, and the tanh of a sample is a Box action
    """

    policy: Literal["sampled", "greedy", "deterministic", "squashed"] = "sampled"
    value: bool = True  # the module gives "vf_preds"
    critics: int = 0  # Q-functions beside the module

    @property
    def on_policy(self) -> bool:
        return self == Heads()

    def sizes(self, model: ModelSettings, *, images: bool) -> dict[str, Any]:
        """The layers that `model` leaves out, filled in."""
        wide = images or not self.on_policy
        hiddens = [512] if images else [256] if wide else [64, 64]
        defaults = {
            "fcnet_hiddens": hiddens,
            "fcnet_activation": "relu" if wide else "tanh",
            "head_fcnet_hiddens": [] if self.on_policy or model.fcnet_hiddens is not None else [256],
            "vf_share_layers": images or not self.on_policy,
        }
        return {name: value for name, value in defaults.items() if getattr(model, name) is None}


class Head:
    """Dense layers, if any, and then a linear one whose starting weights are scaled by `gain`."""

    def __init__(self, input_size: int, hiddens: list[int], activation: str, output_size: int, gain: float) -> None:
        self._mlp, self._output_size, self._gain = MLP(input_size, hiddens, activation), output_size, gain

    def init_weights(self, rng: np.random.Generator) -> Tree:
        hidden = self._mlp.init_weights(rng)
        return hidden | layer_weights(rng, (self._mlp.output_size, self._output_size), self._gain)

    def forward(self, ops: Backend, weights: Tree, x: Array) -> Array:
        return ops.dense(self._mlp.forward(ops, weights, x), weights["kernel"], weights["bias"])
