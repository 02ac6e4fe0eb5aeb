"""Making a learned distribution explore more. One that is sure of itself, as a clone is, would try nothing new."""

import math

import numpy as np

from ray_rl.backends import NUMPY
from ray_rl.modules.spaces.action_spaces import leaves_of
from ray_rl.modules.spaces.actions import Actions, BoxActions, MultiBinaryActions
from ray_rl.modules.spaces.masks import ILLEGAL
from ray_rl.modules.spaces.segments import segments


def widened(actions: Actions, inputs: np.ndarray, level: float) -> np.ndarray:
    """The inputs, `[n, dist_size]`, of a wider distribution.

    Each choice's probability `p` becomes `level / legal choices + (1 - level) p`. A Gaussian's deviation becomes at
    least `level`.
    """
    leaves = leaves_of(actions)
    shares = NUMPY.split(inputs, [leaf.dist_size for leaf in leaves])
    return np.concatenate([_leaf(leaf, own, level) for leaf, own in zip(leaves, shares, strict=True)], -1)


def _leaf(actions: Actions, inputs: np.ndarray, level: float) -> np.ndarray:
    if isinstance(actions, BoxActions):
        mean, log_std = NUMPY.split(inputs, [actions.feature_size] * 2)
        return np.concatenate([mean, np.maximum(log_std, math.log(level))], -1)
    if isinstance(actions, MultiBinaryActions):
        logits = _mixed(np.stack([np.zeros_like(inputs), inputs], -1), level)
        return logits[..., 1] - logits[..., 0]
    entries = segments(actions.choices)
    return entries.flat(NUMPY, [_mixed(table, level) for table in entries.tables(NUMPY, inputs)])


def _mixed(logits: np.ndarray, epsilon: float) -> np.ndarray:
    illegal = logits <= ILLEGAL
    uniform = 1 / (~illegal).sum(-1, keepdims=True)
    chances = epsilon * uniform + (1 - epsilon) * np.exp(NUMPY.log_softmax(logits))
    return np.where(illegal, ILLEGAL, np.log(chances)).astype(logits.dtype)
