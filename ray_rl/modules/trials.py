"""Trying a network before it is used: do its passes run, can they be repeated, and do stored arrays fit it?"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ray_rl.core import Tree, Weights, tree
from ray_rl.core.errors import CheckpointError
from ray_rl.modules.building import blaming_users_code
from ray_rl.modules.network import Network

_STEPS = 2
_BATCH = 3


def dry_run(network: Network, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Run each pass that its backend will need on zeros, so that a wrong shape is found before training.

    Returns the outputs of one lane of a training runner's step.
    """
    ops = network.ops
    nested = tree.apply(ops.asarray, tree.unflatten(weights))
    inputs = tree.apply(ops.asarray, network.module_spec.zero_inputs(_BATCH))
    state = _initial_states(network)
    with _trial(network):
        outputs, _ = network.step(nested, inputs, state, training=True)
        network.step(nested, inputs, state, training=False)
        if ops.training:
            sequences = tree.apply(ops.asarray, network.module_spec.zero_inputs(_STEPS, _BATCH))
            network.sequences(nested, sequences, state, ops.asarray(np.zeros((_STEPS, _BATCH), bool)))
    return {name: ops.to_numpy(output)[0] for name, output in outputs.items()}


def why_unrepeatable(network: Network, weights: dict[str, np.ndarray]) -> str | None:
    """What keeps the learner from finding the outputs that a runner acted on, if anything does."""
    ops = network.ops
    module_spec = network.module_spec
    rng = np.random.default_rng(0)
    nested = tree.apply(ops.asarray, tree.unflatten(weights))
    state = _initial_states(network)

    def arbitrary_inputs() -> Tree:
        return tree.merge(module_spec.zero_inputs(_BATCH), {"obs": module_spec.observations.arbitrary(_BATCH, rng)})

    def first_lanes_output(inputs: Tree) -> np.ndarray:
        outputs, _ = network.step(nested, tree.apply(ops.asarray, inputs), state, training=True)
        return ops.to_numpy(outputs["action_dist_inputs"])[0]

    one = arbitrary_inputs()
    other = arbitrary_inputs()
    tree.assign(other, 0, tree.select(one, 0))
    with _trial(network):
        first = first_lanes_output(one)
        again = first_lanes_output(one)
        among_others = first_lanes_output(other)
    same = partial(np.allclose, first, rtol=1e-4, atol=1e-6, equal_nan=True)
    if not same(again):
        noise = "for the same inputs differ from call to call, as with dropout that stays on outside training mode"
        return noise if module_spec.heads.on_policy else None
    if not same(among_others):
        return "for one env depend on the other envs in the batch, as with BatchNorm that has no running statistics"
    return None


def check_arrays(expected: dict[str, np.ndarray], found: dict[str, np.ndarray]) -> None:
    """Raise unless a checkpoint's arrays are the ones that a model has."""
    for name in [*expected, *found]:
        ours = _shape_in(expected, name)
        theirs = _shape_in(found, name)
        if ours != theirs:
            raise CheckpointError(
                f"the checkpoint does not fit the model: {name!r} is {theirs} in it but {ours} in the model. "
                "The model's settings and observation_filter must be those it was trained with."
            )


def _shape_in(arrays: dict[str, np.ndarray], name: str) -> str:
    return str(list(arrays[name].shape)) if name in arrays else "absent"


def _initial_states(network: Network) -> Tree:
    return tree.apply(lambda x: network.ops.asarray(np.stack([x] * _BATCH)), network.initial_state)


@contextmanager
def _trial(network: Network) -> Iterator[None]:
    """Passes that only check the network are seeded, and leave its buffers as they were."""
    buffers = Weights(tree.flatten({"buffers": network.buffers()}), 0)
    with blaming_users_code(network.module_spec), network.ops.seeded(network.seed):
        yield
    network.load_buffers(buffers)
