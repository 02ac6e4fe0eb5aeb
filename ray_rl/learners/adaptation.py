"""How the discount and the learning rate follow a task, when they are left out. Each moves once a training batch."""

import math
from collections.abc import Collection

from ray_rl.core import Fragment

_HIGHEST_GAMMA = 0.999
_STEPS_TO_FORGET = 20_000
_LOWEST_LR_SHARE = 0.01  # of the first rate
_LARGEST_MISS = 2.0
_GAIN = 0.3


def next_gamma(gamma: float, fragments: Collection[Fragment], lowest: float) -> float:
    """A step towards `1 - 1 / L`, where L is the episodes' mean length, so that values look about one episode ahead."""
    steps = 0
    ends = 0
    for fragment in fragments:
        valid = fragment.steps["valid"]
        steps += int(valid.sum())
        ends += int((fragment.steps["terminated"] | fragment.steps["truncated"])[valid].sum())
    share = 1 - math.exp(-steps / _STEPS_TO_FORGET)
    gamma += share * (1 - ends / steps - gamma)
    return min(max(gamma, lowest), _HIGHEST_GAMMA)


def next_lr(lr: float, first_lr: float, kl: float, target: float) -> float:
    """A step towards the rate at which a batch moves the policy by `target`, in KL divergence.

    It never exceeds the first rate, since a policy that has become certain hardly moves at any rate.
    """
    miss = min(max(kl / target, 1 / _LARGEST_MISS), _LARGEST_MISS)
    return min(max(lr / miss**_GAIN, _LOWEST_LR_SHARE * first_lr), first_lr)
