"""Why a policy acts as it does: its distribution and its values, in the env's own terms."""

from typing import Any

import numpy as np

from ray_rl.algorithms.losses import q_table, unsquash
from ray_rl.backends import NUMPY
from ray_rl.core import Tree, tree
from ray_rl.modules.acting import BatchPolicy
from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.parts.rl_module import Outputs
from ray_rl.modules.spaces.masks import ILLEGAL


class Inspector:
    """For the weights that a policy has now. It changes nothing in the policy."""

    def __init__(self, policy: BatchPolicy) -> None:
        self._network = policy.network
        self._module_spec = policy.module_spec
        self.weights = policy.weights
        self._arrays = tree.apply(self._network.ops.asarray, tree.unflatten(self.weights.group("weights")))
        self._normaliser = Normaliser(self.weights.group("statistics"))

    def inspect(self, inputs: Tree, state: Tree, *, values: bool = True) -> tuple[list[dict[str, Any]], Tree]:
        """What `Policy.inspect` gives for each of these stored inputs, `[b, ...]`, and the next state.

        A value has a memory of its own, so `values` needs a state that has been kept up with it.
        """
        network = self._network
        ops = self._network.ops
        actions = self._module_spec.actions
        if self._module_spec.critic_inputs:  # the critic needs more than an actor's observation
            values = False
        inputs, state = tree.apply(ops.asarray, (self._normaliser.inputs(inputs), state))
        outputs, after = tree.apply(ops.to_numpy, network.step(self._arrays, inputs, state, training=values))
        acting = outputs["action_dist_inputs"]
        if values and self._module_spec.rl_module:  # whose two passes may differ
            acting_outputs, _ = network.step(self._arrays, inputs, state, training=False)
            acting = ops.to_numpy(acting_outputs["action_dist_inputs"])
        action = actions.choose(acting, None)
        q = self._q(inputs, state, outputs, action) if values or not network.critic else None
        found = []
        for row, chosen in enumerate(actions.to_env(action)):
            described = actions.describe(acting[row])
            own = self._values(tree.select(outputs, row), None if q is None else q[row])
            found.append({"action": chosen, **described, **own})
        return found, after

    def _q(self, inputs: Tree, state: Tree, outputs: Outputs, action: np.ndarray) -> np.ndarray | None:
        """A table of each discrete choice's value, or the value of a Box `action`. Of several critics, the lowest."""
        critic = self._network.critic
        ops = self._network.ops
        heads = self._module_spec.heads
        if not (critic or heads.policy == "greedy"):
            return None
        branches = self._network.branches
        units = self.weights.units
        if not critic:
            table = q_table(NUMPY, branches, outputs, dueling=heads.value)
            q = branches.choice_values(NUMPY, table, self._probabilities(outputs))
            return units.of_the_env(unsquash(NUMPY, q) if units.squashed else q)
        first = ops.asarray(np.zeros((1, len(action)), bool))
        features = critic.sequences(self._arrays, tree.select(inputs, None), state, first)
        box = branches.box(ops, ops.asarray(action[None]))
        values = [ops.to_numpy(q)[0] for q in critic.values(self._arrays, features, box)]
        if branches.sizes:
            probabilities = self._probabilities(outputs)
            values = [branches.choice_values(NUMPY, branches.values(NUMPY, q), probabilities) for q in values]
        return units.of_the_env(np.min(values, axis=0))

    def _probabilities(self, outputs: Outputs) -> np.ndarray:
        """A table of the chance of each discrete choice. A greedy policy is sure to take the best."""
        scores = self._network.branches.scores(NUMPY, outputs["action_dist_inputs"])
        if self._module_spec.heads.policy == "greedy":
            return NUMPY.one_hot(scores.argmax(-1), scores.shape[-1])
        return np.exp(NUMPY.log_softmax(scores))

    def _values(self, outputs: Outputs, q: np.ndarray | None) -> dict[str, Any]:
        if q is None:
            units = self.weights.units
            if units.learned and "vf_preds" in outputs:
                return {"value": float(units.of_the_env(outputs["vf_preds"]))}
            return {}
        if not np.ndim(q):
            return {"value": float(q)}
        branches = self._network.branches
        legal = branches.scores(NUMPY, outputs["action_dist_inputs"]) > ILLEGAL
        value = (self._probabilities(outputs) * q).sum(-1).mean()
        return {"value": float(value), "q_values": branches.like_the_action(np.where(legal, q, -np.inf))}
