"""The data that one gradient step learns from."""

from typing import TypedDict

import numpy as np

from ray_rl.core.fragment import Inputs
from ray_rl.core.tree import Tree


class Batch(TypedDict, total=False):
    """`b` sequences of `t` steps. Without memory `t` is 1. An algorithm may add columns of its own, `[t, b, ...]`."""

    inputs: Inputs  # [t, b, ...]. With `next_time`, it runs from the burn-in's first step to the last successor
    first: np.ndarray  # bool, as long as `inputs`: the step begins an episode
    state: Tree  # [b, ...]: the recurrent state at each sequence's start
    valid: np.ndarray  # bool [t, b]: False marks padding
    action: np.ndarray  # [t, b, ...]
    extra: dict[str, np.ndarray]  # float32 [t, b, ...]: the algorithm's extra columns, if it has any
    # From replay only. The n-step target is `reward + discount * (the successor's value)`.
    reward: np.ndarray  # float32 [t, b]
    discount: np.ndarray  # float32 [t, b]
    span: np.ndarray  # int [t, b]: how many rewards were summed. The learner drops it once they are scaled
    importance: np.ndarray  # float32 [t, b]: the weight that corrects for prioritised sampling
    next_inputs: Inputs  # [t, b, ...], without memory: the successors' inputs
    weight_noise: tuple[Tree, Tree]  # for noisy heads: the network's, and the target network's
    next_time: np.ndarray  # int [t, b], with memory: each successor's index among the steps after the burn-in
