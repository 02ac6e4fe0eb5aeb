"""Finding the weights that must be held while only the value function learns."""

import numpy as np

from ray_rl.backends import Array
from ray_rl.core import Tree, tree
from ray_rl.learners.layout import Flat, FlatLayout
from ray_rl.modules.network import Network

_STEPS = 3
_SEQUENCES = 8


def policy_weights(network: Network, layout: FlatLayout, weights: Flat) -> Flat:
    """A flag for each weight, which is set throughout every array that the action distribution depends on.

    They are found by the gradient of its inputs, so this serves for shared layers and for a user's module too.
    """
    ops = network.ops
    module_spec = network.module_spec
    rng = np.random.default_rng(0)
    obs = module_spec.observations.arbitrary(_STEPS * _SEQUENCES, rng)
    inputs = module_spec.zero_inputs(_STEPS, _SEQUENCES)
    inputs["obs"] |= tree.apply(lambda x: x.reshape(_STEPS, _SEQUENCES, *x.shape[1:]), obs)
    state = tree.apply(lambda x: np.stack([x] * _SEQUENCES), network.initial_state)
    direction = rng.standard_normal((_STEPS, _SEQUENCES, module_spec.actions.dist_size))
    first = np.zeros((_STEPS, _SEQUENCES), bool)
    inputs, state, first, direction = tree.apply(ops.asarray, (inputs, state, first, direction))

    def projection(flat: Flat) -> tuple[Array, Tree]:
        outputs = network.sequences(tree.unflatten(layout.unpack(ops, flat)), inputs, state, first)
        return ops.sum(outputs["action_dist_inputs"] * direction), ()

    by_part, _ = ops.gradient(projection, weights)
    gradients = tree.apply(ops.to_numpy, layout.unpack(ops, by_part))
    flags = layout.pack({name: np.full(each.shape, each.any()) for name, each in gradients.items()})
    return {part: ops.asarray(vector > 0) for part, vector in flags.items()}
