"""Gradient steps that several learners share.

Each has the same weights and makes the same batches. It takes the gradient on its own sequences of each, and all apply
the sum. So they make the update that one learner would, and stay equal.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ray_rl.backends.base import Calls, UpdateLoop, UpdateStep
from ray_rl.core import Tree, tree


class Peers(Protocol):
    rank: int
    size: int

    def sum(self, array: np.ndarray) -> None:
        """Replace the array by its sum over all the learners."""


class DataParallelLoop:
    """`differentiate` gives a step's gradients and terms, and `apply` makes the rest of the step from those.

    A learner that has no peers left takes its steps in the loop that it would have had `alone`.
    """

    def __init__(
        self,
        peers: Callable[[], Peers | None],
        alone: UpdateLoop,
        make_loop: Callable[[UpdateStep], UpdateLoop],
        differentiate: Callable[[Tree, Tree, Any], Tree],
        apply: UpdateStep,
    ) -> None:
        self._peers = peers
        self._alone = alone
        self._apply = make_loop(apply)

        def only_differentiate(carry: Tree, arrays: Tree, options: Any) -> tuple[Tree, Tree]:
            return carry, differentiate(carry, arrays, options)

        self._differentiate = make_loop(only_differentiate)

    def __call__(self, carry: Tree, calls: Calls) -> tuple[Tree, list[Tree]]:
        peers = self._peers()
        if peers is None:
            return self._alone(carry, calls)
        outputs = []
        for (batch, values, adam), options in calls:
            own, places, share = _shard(batch, peers.rank, peers.size)
            networks = {key: carry[key] for key in ("weights", "target") if key in carry}
            _, (differentiated,) = self._differentiate(networks, [((own, values), options)])
            gradients, terms = differentiated
            terms = dict(terms)
            errors = {}
            if "td_error" in terms:  # each learner fills in its own sequences
                errors["td_error"] = np.zeros(batch["valid"].shape, np.float32)
                errors["td_error"][:, places] = terms.pop("td_error")[:, : len(places)]
            gradients, terms = _summed(peers, (gradients, terms), share, errors)
            carry, (output,) = self._apply(carry, [((gradients, terms, adam), options)])
            outputs.append(output)
        return carry, outputs


def _shard(batch: Tree, rank: int, size: int) -> tuple[Tree, np.ndarray, float]:
    """A learner's sequences, their places in the batch, and their share of its valid steps.

    All shards have one width, so that a compiler sees few shapes. One with no valid step gets a share of 0.
    """
    valid = batch["valid"]
    places = np.arange(rank, valid.shape[1], size)
    share = float(valid[:, places].sum() / valid.sum())
    width = math.ceil(valid.shape[1] / size)
    if share:
        indices = np.resize(places, width)
    else:  # it takes the fullest sequence, so that its means are finite
        places = places[:0]
        indices = np.resize(valid.sum(0).argmax(), width)
    columns = {key: column for key, column in batch.items() if key not in ("weight_noise", "state")}
    own = tree.apply(lambda x: x.take(indices, 1), columns)
    if share:
        own["valid"][:, len(places) :] = False
    if "weight_noise" in batch:
        own["weight_noise"] = batch["weight_noise"]
    own["state"] = tree.select(batch["state"], indices)
    return own, places, share


def _summed(peers: Peers, means: Tree, share: float, errors: Tree) -> tuple[Tree, Tree]:
    """The gradients and terms over the whole batch, from one message."""
    leaves = tree.leaves((means, errors))
    scaled = sum(np.size(leaf) for leaf in tree.leaves(means))
    message = np.concatenate(leaves, None, dtype=np.float32)
    message[:scaled] *= share
    peers.sum(message)
    pieces = np.split(message, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
    shaped = (piece.reshape(np.shape(leaf)) for piece, leaf in zip(pieces, leaves, strict=True))
    (gradients, terms), errors = tree.from_leaves((means, errors), shaped)
    return gradients, terms | errors
