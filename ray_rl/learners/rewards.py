"""Bringing rewards to a size that a network can learn values in, whatever their units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ray_rl.core import Fragment
from ray_rl.storage.schemas import RewardScaleRecord

LARGEST_REWARD = 10.0
_RECURRENCES = 3  # a reward is no outlier once it has been reached at this many times
_LONGEST_MOMENT = 32  # steps that count as one time, since a fault may last for several
_MOMENTS_IN_A_BATCH = 8  # at least, so that the first batch can tell what recurs
_MOST_TO_SPARE = 10.0  # the factor by which the scale may exceed a batch's own before it shrinks
_STEPS_TO_SHRINK = 2000  # by a factor of e
_LONGEST_HORIZON = 1000  # that the baseline assumes when there is no discount
_RECENT_STEPS = 4000
_RECENT_HORIZONS = 20
_UNKNOWN_AGE = -1e12
_ROUNDING = 1e-12
_FLOAT32_ROUNDING = 1e-6


class RewardScaling(NamedTuple):
    """What is done to rewards besides dividing them."""

    centred: bool = False
    limits_outliers: bool = False


@dataclass(frozen=True)
class RewardScale:
    """Values are learned as `V = baseline + value * V_net`, from the rewards `(r - (1 - d) baseline) / value`.

    Here `d` is the discount on what follows, which is 0 at a termination, so any baseline leaves the task as it is.
    The one taken is the constant that TD learning would settle on, `E[r] / E[1 - d]`, or 0 if rewards are not
    `centred`.

    It is also 0 for as long as every step but a termination costs the same. Centred, such rewards would all be 0. As
    they are, they make states that have been visited look worse than new ones, which is what finds a distant goal.

    Where every episode terminates after the same number of steps, and rewards lie far from 0, a value would be mostly
    the time that is left. With such a `fixed_horizon` the mean reward itself is taken off, which favours no policy.

    `value` is the root mean square of those rewards' running discounted sum, over the whole run. The standard
    deviation, which other libraries use, is near 0 wherever the return hardly varies, and would make the rewards huge.
    So would this scale where rewards are very rare, so it is raised until none exceeds `LARGEST_REWARD`. Unlike
    clipping, that keeps their ratios.

    With `limits_outliers`, the statistics count only the range of rewards that has recurred. A reward outside it is
    learned from as a large one, but not a huge one, until it has recurred too.
    """

    count: float = 0.0
    mean_square: float = 0.0
    largest: float = 0.0  # the size of the largest reward so far, once it is centred
    mean: float = 0.0  # of the rewards, and like the next two kept only if they are centred
    termination_rate: float = 0.0
    baseline: float = 0.0  # for the latest discount
    highest: list[float] = field(default_factory=list)  # the highest rewards, in order, each from a time of its own
    lowest: list[float] = field(default_factory=list)
    longest_episode: int = 0
    fixed_horizon: bool = False
    centred: bool = False
    limits_outliers: bool = False
    running: dict[int, np.ndarray] = field(default_factory=dict)  # by runner: each lane's discounted return so far
    ages: dict[int, np.ndarray] = field(default_factory=dict)  # by runner: the steps in each lane's episode so far

    @classmethod
    def restored(cls, record: RewardScaleRecord, scaling: RewardScaling | None) -> "RewardScale":
        """The stored statistics, unless they are of another kind than `scaling` needs."""
        stored = cls(**record)
        if scaling is None:
            return cls()
        if stored.centred != scaling.centred:
            return cls(centred=scaling.centred, limits_outliers=scaling.limits_outliers)
        return replace(stored, limits_outliers=scaling.limits_outliers)

    def record(self) -> RewardScaleRecord:
        return RewardScaleRecord(
            count=self.count,
            mean_square=self.mean_square,
            largest=self.largest,
            mean=self.mean,
            termination_rate=self.termination_rate,
            baseline=self.baseline,
            highest=self.highest,
            lowest=self.lowest,
            longest_episode=self.longest_episode,
            fixed_horizon=self.fixed_horizon,
            centred=self.centred,
        )

    @cached_property
    def value(self) -> float:
        """Until some variation has recurred, it goes by the mildest outlier, or else by the rewards' one size."""
        if self.largest:
            return max(float(np.sqrt(self.mean_square)), self.largest / LARGEST_REWARD)
        low, high = self._recurred
        beyond = [max(reward - high, low - reward) for reward in (*self.highest, *self.lowest)]
        mildest = min((size for size in beyond if size > 0), default=0.0)
        return mildest / LARGEST_REWARD or abs(self.mean) or 1.0

    def limited(self, reward: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
        """With outliers cut down. Each may be a sum of rewards, whose discounts add up to `weight`."""
        if not self.limits_outliers:
            return reward
        low, high = self._recurred
        margin = LARGEST_REWARD * self.value
        if self.baseline and self.largest:  # dense rewards are far smaller than their return
            margin = min(margin, LARGEST_REWARD * self.largest)
        return reward.clip(low * weight - margin, high * weight + margin).astype(np.float32)

    def scaled(self, reward: np.ndarray, discount: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
        """The rewards to learn from. `discount` is float64, since the baseline may be far larger than the scale."""
        if self.centred:
            reward = reward - self._offset(discount, weight)
        return (reward / self.value).astype(np.float32)

    def with_room_for(self, rewards: np.ndarray) -> "RewardScale":
        """A scale under which nearly all of these rewards, which an algorithm has made and `scaled`, are within 1."""
        common = float(np.quantile(np.abs(rewards), 0.95)) * self.value
        if common <= (self.value if self.largest else _FLOAT32_ROUNDING * abs(self.baseline)):
            return self
        return replace(self, largest=LARGEST_REWARD * common)

    def is_outgrown_by(self, fragment: Fragment) -> bool:
        """Whether it has a termination, which forgoes the whole baseline, that this scale would make far too large."""
        terminated = fragment.steps["terminated"]
        if self.fixed_horizon or not (self.baseline and terminated.any()):
            return False
        sizes = np.abs(self.limited(fragment.steps["reward"][terminated]) - self.baseline)
        return bool(sizes.max() > 2 * LARGEST_REWARD * self.value)

    def updated(
        self, fragments: Mapping[int, Fragment], gamma: float, *, on_policy: bool = False, relabelled: bool = False
    ) -> "RewardScale":
        """The scale once each runner's fragment has been counted.

        `on_policy`, the mean is that of recent rewards, or values would have to follow all that the policy has gained.
        With `limits_outliers`, the scale then also shrinks while it is far above that of the latest rewards.
        Steps that are `relabelled` may terminate at any time, so their horizon is never taken for fixed.
        """
        fragments = {runner: each for runner, each in fragments.items() if each.steps["valid"].any()}
        if not fragments:
            return self
        scale = self._with_extremes(fragments) if self.limits_outliers else self
        low, high = scale._recurred if self.limits_outliers else (-np.inf, np.inf)
        rewards = {
            runner: each.steps["reward"].astype(np.float64).clip(low, high) for runner, each in fragments.items()
        }
        count = self.count + sum(int(each.steps["valid"].sum()) for each in fragments.values())
        if self.centred:
            scale = replace(scale, fixed_horizon=False) if relabelled else scale._with_lengths(fragments, rewards)
            scale = scale._with_baseline(fragments, rewards, count, gamma, on_policy=on_policy)
            was_uncentred = bool(self.mean) and not self.baseline
            may_stay_so = (was_uncentred or not self.count) and not scale.fixed_horizon
            if may_stay_so and _only_time_costs(fragments, rewards):
                scale = replace(scale, baseline=0.0)
            elif was_uncentred:
                return self._afresh().updated(fragments, gamma, on_policy=on_policy, relabelled=relabelled)

        total = 0.0
        largest = 0.0
        carried = dict(self.running)
        for runner, fragment in fragments.items():
            valid = fragment.steps["valid"]
            centred = rewards[runner]
            if self.centred:
                centred = centred - scale._offset(gamma * ~fragment.steps["terminated"])
            centred = np.where(valid & (np.abs(centred) > _ROUNDING * abs(scale.baseline)), centred, 0.0)
            largest = max(largest, float(np.abs(centred).max()))
            returns = _running_sums(centred, fragment, gamma, carried.get(runner), unknown=0.0)
            total += float(np.square(returns[valid]).sum())
            carried[runner] = returns[-1]
        mean_square = (self.mean_square * self.count + total) / count
        scale = replace(
            scale, count=count, mean_square=mean_square, largest=max(self.largest, largest), running=carried
        )
        if on_policy and self.limits_outliers and np.ptp(_of_valid_steps(fragments, rewards)):
            steps = count - self.count
            return scale._shrunk_towards(RewardScale(mean_square=total / steps, largest=largest), steps)
        return scale

    def _shrunk_towards(self, batch: "RewardScale", steps: float) -> "RewardScale":
        """Once a policy avoids a large penalty, the rewards that are left would be too small to learn from."""
        if not batch.largest or self.value <= _MOST_TO_SPARE * batch.value:
            return self
        factor = max(math.exp(-steps / _STEPS_TO_SHRINK), _MOST_TO_SPARE * batch.value / self.value)
        return replace(self, mean_square=factor**2 * self.mean_square, largest=factor * self.largest)

    def _afresh(self) -> "RewardScale":
        """With only what does not depend on the baseline."""
        return replace(self, count=0.0, mean_square=0.0, largest=0.0, mean=0.0, termination_rate=0.0, running={})

    def _offset(self, discount: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
        if self.fixed_horizon:
            return weight * np.full(discount.shape, self.mean)
        return (1 - discount) * self.baseline

    @cached_property
    def _recurred(self) -> tuple[float, float]:
        """The range of the rewards that are no outliers."""
        if not self.highest:
            return -np.inf, np.inf
        low, high = sorted([self.lowest[-1], self.highest[-1]])
        return low, high

    def _with_extremes(self, fragments: Mapping[int, Fragment]) -> "RewardScale":
        """Copies of an env may all have one fault at one step, so the lanes and runners at a time count once."""
        length = max(len(each.steps["valid"]) for each in fragments.values())
        moments = np.arange(0, length, min(math.ceil(length / _MOMENTS_IN_A_BATCH), _LONGEST_MOMENT))
        extremes = []
        for sign, known in ((1, self.highest), (-1, self.lowest)):
            at_each_time = np.full(length, -np.inf)
            for fragment in fragments.values():
                own = np.where(fragment.steps["valid"], sign * fragment.steps["reward"], -np.inf).max(1)
                at_each_time[: len(own)] = np.maximum(at_each_time[: len(own)], own)
            highest = np.maximum.reduceat(at_each_time, moments)
            candidates = np.append(highest[highest > -np.inf], sign * np.array(known))
            extremes.append((sign * np.sort(candidates)[::-1][:_RECURRENCES]).tolist())
        return replace(self, highest=extremes[0], lowest=extremes[1])

    def _with_lengths(self, fragments: Mapping[int, Fragment], rewards: Mapping[int, np.ndarray]) -> "RewardScale":
        """A horizon is taken for fixed at the first termination or never, and until an episode has another length."""
        if self.termination_rate and not self.fixed_horizon:
            return self
        carried = dict(self.ages)
        longest = self.longest_episode
        lengths: set[float] = {longest} if self.fixed_horizon else set()
        for runner, fragment in fragments.items():
            valid = fragment.steps["valid"]
            ages = _running_sums(valid.astype(np.float64), fragment, 1.0, carried.get(runner), unknown=_UNKNOWN_AGE)
            carried[runner] = ages[-1]
            longest = max(longest, int(ages.max()))
            lengths.update(ages[valid & fragment.steps["terminated"] & (ages > 0)].tolist())
        is_fixed = lengths == {longest}
        if is_fixed and not self.fixed_horizon:
            seen = _of_valid_steps(fragments, rewards)
            spread = max(float(np.ptp(seen)), self.largest if self.baseline else 0.0)
            is_fixed = 0 < spread < abs(float(seen.mean()))
        return replace(self, longest_episode=longest, fixed_horizon=is_fixed, ages=carried)

    def _with_baseline(
        self,
        fragments: Mapping[int, Fragment],
        rewards: Mapping[int, np.ndarray],
        count: float,
        gamma: float,
        *,
        on_policy: bool,
    ) -> "RewardScale":
        surplus = 0.0
        terminations = self.termination_rate * self.count
        for runner, fragment in fragments.items():
            valid = fragment.steps["valid"]
            surplus += float((rewards[runner][valid] - self.mean).sum())
            terminations += int(fragment.steps["terminated"][valid].sum())
        remembered = self.count
        if on_policy and gamma < 1:
            remembered = min(remembered, max(_RECENT_STEPS, _RECENT_HORIZONS / (1 - gamma)))
        mean = self.mean + surplus / (remembered + count - self.count)
        rate = terminations / count
        lost = 1 - gamma + gamma * rate if gamma < 1 else max(rate, 1 / _LONGEST_HORIZON)
        return replace(self, mean=mean, termination_rate=rate, baseline=mean / lost)


def _of_valid_steps(fragments: Mapping[int, Fragment], rewards: Mapping[int, np.ndarray]) -> np.ndarray:
    return np.concatenate([rewards[runner][each.steps["valid"]] for runner, each in fragments.items()])


def _only_time_costs(fragments: Mapping[int, Fragment], rewards: Mapping[int, np.ndarray]) -> bool:
    """Whether every step that does not terminate has the same negative reward."""
    going_on = [rewards[runner][each.steps["valid"] & ~each.steps["terminated"]] for runner, each in fragments.items()]
    costs = np.concatenate(going_on)
    return bool(costs.size) and bool(costs.min() == costs.max() < 0)


def _running_sums(
    x: np.ndarray, fragment: Fragment, gamma: float, before: np.ndarray | None, *, unknown: float
) -> np.ndarray:
    """`y[t] = x[t] + γ y[t - 1]` within each episode, going on from `before`, which is `unknown` for a new lane.

    Each pass doubles the steps that a sum covers.
    """
    lanes = x.shape[1]
    before = np.zeros(0) if before is None else before[:lanes]  # a runner's replacement starts with fewer lanes
    before = np.pad(before, (0, lanes - len(before)), constant_values=unknown)  # lanes are added as agents join
    decay = np.where(fragment.steps["valid"], gamma * ~fragment.steps["first"], 1.0)
    y = x.copy()
    y[0] += decay[0] * before
    span = 1
    while span < len(y):
        y[span:] += decay[span:] * y[:-span]
        decay[span:] = decay[span:] * decay[:-span]
        span *= 2
    return y
