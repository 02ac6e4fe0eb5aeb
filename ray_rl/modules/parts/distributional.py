"""The built-in module of a DQN that learns distributions of returns (Bellemare et al. 2017)."""

import numpy as np

from ray_rl.backends import Array, Backend
from ray_rl.core import Tree
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.parts.actor_critic import ActorCritic
from ray_rl.modules.parts.rl_module import Outputs


class DistributionalQ(ActorCritic):
    """Its "action_dist_inputs" are the distributions' means, so it acts, masks and exports like any other DQN.

    "atom_logp", `[b, actions, atoms]`, has the distributions. Duelling is on their logits (Hessel et al. 2018).
    """

    def __init__(self, ops: Backend, module_spec: ModuleSpec) -> None:
        super().__init__(ops, module_spec)
        assert module_spec.heads.support
        self._atoms = module_spec.heads.atoms
        self._support = ops.asarray(np.linspace(*module_spec.heads.support, self._atoms))

    def forward_inference(self, ops: Backend, weights: Tree, inputs: Tree, state: Tree) -> tuple[Outputs, Tree]:
        return self.forward_exploration(ops, weights, inputs, state)

    def _heads(self, ops: Backend, weights: Tree, features: list[Array]) -> Outputs:
        logits = ops.reshape(self._policy_head(ops, weights, features[0]), (-1, self.action_dist_size, self._atoms))
        if self._value:
            value = self._value.forward(ops, weights["value_head"], features[-1])
            logits = logits + (value - ops.sum(logits, 1) / self.action_dist_size)[:, None]
        logp = ops.log_softmax(logits)
        return {"action_dist_inputs": ops.sum(ops.exp(logp) * self._support, -1), "atom_logp": logp}
