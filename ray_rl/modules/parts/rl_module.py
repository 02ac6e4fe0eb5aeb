"""The interface of a whole network."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree, tree
from ray_rl.modules.cores.base import scan_with_resets
from ray_rl.modules.layers.stacks import fold_time, unfold_time

Outputs = dict[str, Array]


class RLModule(ABC):
    """A network written once for every framework. It holds no weights: they are passed to each call.

    Write `init_weights` and `forward_exploration`, and `initial_state` if it has memory. The other two passes follow
    from those, and can be overridden to do less work.

    Give the class as `rl_module`. The constructor gets `rl_module_config` as keywords, after its three arguments.

    `inputs` has "obs" (float32, nested like the space) and, if the settings ask, "prev_action" and "prev_reward".
    The outputs are "action_dist_inputs", `[b, action_dist_size]`, and "vf_preds", `[b]`. Any others are for a loss.
    """

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], action_dist_size: int
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.action_dist_size = action_dist_size

    @abstractmethod
    def init_weights(self, rng: np.random.Generator) -> Tree:
        """The initial weights: a dict, nested or not, of NumPy arrays."""

    def initial_state(self) -> Tree:
        """The state at an episode's start: a dict of NumPy arrays without a batch axis.

        By default it is empty, and the module is not recurrent.
        """
        return {}

    @abstractmethod
    def forward_exploration(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        """One step for the training runners, on `[b, ...]`. Returns the outputs and the next state."""

    def forward_inference(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        """One step for evaluation and loaded policies, which need no "vf_preds". By default, `forward_exploration`."""
        return self.forward_exploration(ops, weights, inputs, state)

    def forward_train(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Outputs:
        """Whole sequences, `[t, b, ...]`, from the state at their start. `first`, `[t, b]`, marks new episodes.

        By default it applies `forward_exploration` to all steps at once, or loops over time if there is a state.
        """
        if not tree.leaves(state):
            outputs, _ = self.forward_exploration(ops, weights, fold_time(ops, inputs), state)
            return unfold_time(ops, outputs, first.shape[0])
        return self._scan_exploration(ops, weights, inputs, state, first)[0]

    def _last_state(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        """The state after the steps that `forward_train` would take."""
        return self._scan_exploration(ops, weights, inputs, state, first)[1]

    def _scan_exploration(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree, first: Array) -> Tree:
        step = partial(self.forward_exploration, ops, weights)
        return scan_with_resets(ops, step, inputs, state, self.initial_state(), first)
