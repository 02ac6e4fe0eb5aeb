"""Judging the sizes of observations and rewards against a policy's settings, for a run and for `check-env` alike."""

from collections.abc import Iterator, Mapping

import numpy as np

from ray_rl.config.spaces import real_bounds
from ray_rl.env_runners.sampling.tally import Range
from ray_rl.modules.normaliser import filtered_columns
from ray_rl.modules.spaces.observations import Leaf
from ray_rl.training.plan import Plan
from ray_rl.training.plan.policies import PolicyPlan

# Networks learn well from numbers whose usual size is between these.
_SMALL = 0.01
_LARGE = 100.0
# An outlier is both this large and so many times the usual size. A prize for reaching a goal is seldom both.
_OUTLIER_SIZE = 1e4
_OUTLIER_FACTOR = 1000.0
_LIKELY_A_BUG = "If that is not meant, it is a bug in the env."


def scales_rewards(plan: Plan, name: str) -> bool:
    return plan.learner.policies[name].rewards is not None


def raw_observations(policy: PolicyPlan, ranges: Mapping[str, Range]) -> str | None:
    """What to say if the network gets numbers that are far from 1. The user's own layers may scale for themselves."""
    module_spec = policy.module_spec
    if not ranges or filtered_columns(module_spec) or module_spec.rl_module or module_spec.model.tokenizer:
        return None
    leaves = module_spec.observations.leaves
    name = max(ranges, key=lambda name: ranges[name].usual.max(initial=0))
    usual = ranges[name].usual
    size = usual.max(initial=0)
    remedy = "Set observation_filter: RobustFilter."
    if size > _LARGE:
        entry = entry_label(leaves[name], int(usual.argmax()))
        return f"Observations are not scaled, and {entry} reaches {number(size)}, which swamps a network. {remedy}"
    if 0 < size < _SMALL and len(ranges) == len(leaves):
        return f"Observations are not scaled, and stay near {number(size)}, which a network hardly notices. {remedy}"
    return None


def raw_rewards(plan: Plan, name: str, rewards: Range) -> str | None:
    """What to say if the losses get rewards that are far larger than 1."""
    size = min(float(rewards.usual), plan.training.clip_rewards or np.inf)
    reads_rewards = hasattr(plan.policies[name].settings, "normalize_rewards")
    if size <= _LARGE or scales_rewards(plan, name) or not reads_rewards:
        return None
    remedy = "Set normalize_rewards: true in a new run."
    return f"Rewards are not scaled, and reach {number(size)}, so values will be slow to fit them. {remedy}"


def reward_outlier(rewards: Range) -> str | None:
    for _, value, usual in _outliers(rewards):
        return f"A reward was {number(value)}, though most are within {number(usual)} of 0. {_LIKELY_A_BUG}"
    return None


def observation_outlier(leaves: Mapping[str, Leaf], ranges: Mapping[str, Range]) -> str | None:
    """A value is no outlier if its space has bounds that allow for it."""
    for name, seen in ranges.items():
        for index, value, usual in _outliers(seen):
            low, high = (bound.flat[index] for bound in real_bounds(leaves[name].space))
            if not -np.inf < low <= value <= high < np.inf:
                problem = f"{entry_label(leaves[name], index)} was {number(value)}"
                return f"At one step, {problem}, though it is mostly within {number(usual)} of 0. {_LIKELY_A_BUG}"
    return None


def entry_label(leaf: Leaf, index: int) -> str:
    """The name of the entry that has this place in the flattened array."""
    place = [int(each) for each in np.unravel_index(index, leaf.shape)]
    return f"{leaf.label}{place or ''}"


def number(value: float | np.ndarray, digits: int = 4) -> str:
    """Rounded to so many digits, and written out in full unless it is tiny or in the billions."""
    rounded = float(f"{value:.{digits}g}") + 0.0  # the sum turns -0 into 0
    return f"{rounded:,.9g}"


def _outliers(seen: Range) -> Iterator[tuple[int, float, float]]:
    """The index, the extreme value and the usual size of each entry that has one. One that is mostly 0 has none."""
    extreme = np.where(seen.high > -seen.low, seen.high, seen.low).ravel()
    usual = np.ravel(seen.usual)
    size = np.abs(extreme)
    for index in np.flatnonzero((size >= _OUTLIER_SIZE) & (size / _OUTLIER_FACTOR > usual) & (usual > 0)).tolist():
        yield index, float(extreme[index]), float(usual[index])
