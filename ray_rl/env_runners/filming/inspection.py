"""Why a policy acts as it does: its distribution and its values, in the env's own terms."""

from typing import Any

import numpy as np

from ray_rl.algorithms.losses import q_values, unsquash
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
            own = self._values(tree.select(outputs, row), None if q is None else q[row], described)
            found.append({"action": chosen, **described, **own})
        return found, after

    def _q(self, inputs: Tree, state: Tree, outputs: Outputs, action: np.ndarray) -> np.ndarray | None:
        """The value of each Discrete action, or of the Box `action`. Of several critics, the lowest counts."""
        critic = self._network.critic
        ops = self._network.ops
        units = self.weights.units
        if self._module_spec.heads.policy == "greedy":
            q = q_values(NUMPY, outputs, dueling=self._module_spec.heads.value)
            return units.of_the_env(unsquash(NUMPY, q) if units.squashed else q)
        if not critic:
            return None
        first = ops.asarray(np.zeros((1, len(action)), bool))
        features = critic.sequences(self._arrays, tree.select(inputs, None), state, first)
        values = critic.values(self._arrays, features, ops.asarray(action[None]))
        return units.of_the_env(np.min([ops.to_numpy(q) for q in values], axis=0)[0])

    def _values(self, outputs: Outputs, q: np.ndarray | None, described: dict[str, Any]) -> dict[str, Any]:
        if q is None:
            units = self.weights.units
            if units.learned and "vf_preds" in outputs:
                return {"value": float(units.of_the_env(outputs["vf_preds"]))}
            return {}
        if not np.ndim(q):
            return {"value": float(q)}
        legal = outputs["action_dist_inputs"] > ILLEGAL
        value = described["probabilities"] @ q if described else q[legal].max()
        return {"value": float(value), "q_values": np.where(legal, q, -np.inf)}
