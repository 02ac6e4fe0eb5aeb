"""Cutting fragments into sequences, and dealing those into minibatches."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ray_rl.core import Batch, Tree, tree
from ray_rl.core.fragment import NO_ROW, Fragment, concatenate


def cut(fragment: Fragment, columns: dict[str, Tree], length: int) -> Batch:
    """`columns`, `[T, lanes, ...]`, as sequences `[length, n, ...]` with their starting states.

    Without memory every step is a sequence. Otherwise one runs from a stored state to the next, straight through
    episode ends, and a short one is padded with its last step, marked as not valid.
    """
    valid = fragment.steps["valid"]
    rows = fragment.steps["state_row"]
    columns = columns | {"first": fragment.steps["first"], "valid": valid}
    if not tree.leaves(fragment.states):
        if valid.all():
            steps = tree.apply(lambda x: x.reshape(1, valid.size, *x.shape[2:]), columns)
        else:
            steps = tree.apply(lambda x: x[valid][None], columns)
        return steps | {"state": fragment.states}

    lane, start = np.nonzero(rows.T != NO_ROW)
    same_lane = np.append(lane[1:] == lane[:-1], False)
    end = np.where(same_lane, np.roll(start, -1), len(rows))
    time = start + np.arange(length)[:, None]
    inside = time < end
    time = np.minimum(time, end - 1)
    keep = (valid[time, lane] & inside).any(0)
    time = time[:, keep]
    lane = lane[keep]
    inside = inside[:, keep]
    steps = tree.select(columns, (time, lane))
    flags = {"valid": steps["valid"] & inside, "first": steps["first"] & inside}
    return steps | flags | {"state": tree.select(fragment.states, rows[time[0], lane])}


def merge(batches: Sequence[Batch]) -> Batch:
    """The batches' sequences, side by side."""
    states = concatenate([batch["state"] for batch in batches])
    return concatenate([batch | {"state": {}} for batch in batches], axis=1) | {"state": states}


def minibatches(batch: Batch, size: int, epochs: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Shuffled minibatches of at most `size` steps. Each epoch uses every sequence once.

    Their width is rounded up to a power of two or to the full size, so that a compiler sees few shapes. The padding
    is real data, marked as not valid.
    """
    length, total = batch["valid"].shape
    full = max(size // length, 1)
    count = math.ceil(total / full)
    width = min(full, 1 << (math.ceil(total / count) - 1).bit_length())
    for _ in range(epochs):
        for chosen in np.array_split(rng.permutation(total), count):
            indices = chosen if len(chosen) == width else np.resize(chosen, width)
            minibatch = take_sequences(batch, indices)
            minibatch["valid"][:, len(chosen) :] = False
            yield minibatch


def take_sequences(batch: Batch, indices: np.ndarray) -> Batch:
    """A copy of the sequences with these indices."""
    steps = tree.apply(lambda x: x.take(indices, 1), batch | {"state": {}})
    return steps | {"state": tree.select(batch["state"], indices)}
