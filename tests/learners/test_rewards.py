"""The scale and the baseline of rewards, on sequences whose statistics can be worked out on paper."""

import numpy as np
import pytest

from ray_rl.core.fragment import Fragment
from ray_rl.learners.rewards import RewardScale, RewardScaling

GAMMA = 0.9


def lane(rewards, length=None, lanes=1):
    """Steps with these rewards, whose episodes terminate after `length`, or after each of a list of lengths."""
    terminated = np.zeros(len(rewards), bool)
    if length:
        terminated[np.cumsum(length if isinstance(length, list) else [length] * (len(rewards) // length)) - 1] = True
    steps = {"reward": np.float32(rewards), "terminated": terminated, "first": np.append(True, terminated[:-1])}
    steps["valid"] = np.ones(len(rewards), bool)
    return Fragment({name: np.tile(column[:, None], lanes) for name, column in steps.items()}, {})


def counted(*fragments, gamma=GAMMA):
    scale = RewardScale(centred=True, limits_outliers=True)
    for fragment in fragments:
        scale = scale.updated({0: fragment}, gamma)
    return scale


def learned(scale, rewards, discount=GAMMA):
    return scale.scaled(scale.limited(np.float32(rewards)), np.full(len(rewards), discount))


def noise(steps=1000):
    return np.random.default_rng(0).uniform(-1, 1, steps)


@pytest.mark.parametrize(("gamma", "baseline"), [(0.9, 2 / (0.1 + 0.9 * 0.2)), (0.5, 2 / 0.6), (1, 10), (0, 2)])
def test_the_baseline_is_the_constant_that_td_learning_settles_on_for_the_latest_discount(gamma, baseline):
    steps = lane([2] * 10, [3, 7])
    assert counted(steps).updated({0: steps}, gamma).baseline == pytest.approx(baseline)


def test_on_policy_the_baseline_follows_the_recent_rewards():
    early = counted(lane([1] * 20_000))
    late = {0: lane([2] * 4000)}
    assert early.updated(late, GAMMA).baseline == pytest.approx(10 * 7 / 6)
    assert early.updated(late, GAMMA, on_policy=True).baseline == pytest.approx(15)


def test_the_return_of_the_scaled_rewards_gives_back_the_envs_exactly():
    scale = counted(lane(noise(100) + 3, [10, 30, 60]))
    rewards = np.array([3.5, 2.25, 3])
    scaled = [*learned(scale, rewards[:2]), *learned(scale, rewards[2:], discount=0)]
    powers = GAMMA ** np.arange(3)
    assert scale.baseline + scale.value * (powers @ scaled) == pytest.approx(powers @ rewards)


@pytest.mark.parametrize("length", [None, 1, 20])
@pytest.mark.parametrize(("unit", "shift"), [(1e-3, 1), (1e4, -1e5), (1, 1e4)])
def test_the_rewards_that_are_learned_from_do_not_depend_on_their_units(unit, shift, length):
    def in_units(unit, shift):
        scale = counted(lane(unit * noise() + shift, length))
        return learned(scale, unit * noise(5) + shift, discount=0 if length else GAMMA)

    assert in_units(unit, shift) == pytest.approx(in_units(1, 100), abs=2e-3)


def test_an_episode_of_another_length_brings_back_the_worth_of_going_on():
    fixed = lane(noise(100) + 100, 20)
    assert learned(counted(fixed), [100], discount=0) == pytest.approx(learned(counted(fixed), [100]))
    for other in (lane(noise(30) + 100, [10, 20]), lane(noise(30) + 100)):
        scale = counted(fixed, other, fixed)
        ending, going_on = learned(scale, [100], discount=0), learned(scale, [100])
        assert scale.value * (going_on - ending) == pytest.approx(GAMMA * scale.baseline)


@pytest.mark.parametrize("gamma", [GAMMA, 1])
def test_a_pay_that_has_never_varied_is_learned_as_zeros_until_an_episode_terminates(gamma):
    endless = lane([0.3] * 200)
    if gamma < 1:
        assert learned(counted(endless, gamma=gamma), [0.3], gamma) == pytest.approx(0, abs=1e-9)
    scale = counted(endless, lane([0.3] * 200, [150, 50]), gamma=gamma)
    assert -10.001 < learned(scale, [0.3], discount=0) < 0 < learned(scale, [0.3], gamma)


def test_a_cost_that_is_the_same_for_every_step_is_not_centred_until_rewards_vary():
    reaching_a_goal = lane([-1] * 149 + [50] + [-1] * 50, [150, 50])
    scale = counted(lane([-1] * 200), *[reaching_a_goal] * 3)
    assert scale.baseline == 0 and scale.value * learned(scale, [-1, 50]) == pytest.approx([-1, 50])

    varied = lane(noise() - 1e4)
    late, at_once = counted(lane([-1e4] * 200), varied), counted(varied)
    assert (late.value, late.baseline) == pytest.approx((at_once.value, at_once.baseline))


def test_a_cost_for_each_step_does_not_hide_the_last_reward_of_a_fixed_horizon():
    scale = counted(lane([-1e4, -1e4, -9999] * 20 + [-1e4] * 60, 3))
    assert np.diff(learned(scale, [-1e4, -9999], discount=0)) > 1


@pytest.mark.parametrize("batch", [0, 1])
@pytest.mark.parametrize("glitch", [1e6, -1e30])
def test_one_huge_reward_in_every_copy_of_an_env_is_cut_down_and_changes_no_statistic(glitch, batch):
    rewards = np.ones((2, 100))
    clean = counted(*(lane(each, [20, 80], lanes=8) for each in rewards))
    rewards[batch, 5] = glitch
    glitched = counted(*(lane(each, [20, 80], lanes=8) for each in rewards))
    assert (glitched.value, glitched.baseline) == (clean.value, clean.baseline)
    assert 5 < np.sign(glitch) * learned(glitched, [glitch]) < 11


@pytest.mark.parametrize(("usual", "rare"), [(-0.01, 100), (0, 1), (0, 1e-3), (1, -1000)])
@pytest.mark.parametrize("spread", [0, 1e-3])
def test_a_rare_reward_stands_out_at_once_and_has_its_true_weight_once_it_recurs(usual, rare, spread):
    rewards = usual * (1 + spread * noise(20_000))
    rewards[777] = rare
    once = counted(lane(rewards))
    assert 2 < np.sign(rare) * learned(once, [rare]) < 12
    thrice = counted(*[lane(rewards)] * 3)
    low, high = learned(thrice, [usual, rare])
    assert (thrice.value * (high - low), abs(high)) == pytest.approx((rare - usual, 10), rel=1e-3)


def test_a_stored_scale_is_kept_only_for_the_same_kind_of_values():
    scale = counted(lane(noise() + 5))
    restored = RewardScale.restored(scale.record(), RewardScaling(centred=True, limits_outliers=True))
    assert np.array_equal(learned(restored, [4, 1e6]), learned(scale, [4, 1e6]))
    assert RewardScale.restored(scale.record(), RewardScaling()).count == 0


@pytest.mark.parametrize("start", [0, 30, 500])
def test_a_glitch_that_lasts_for_several_steps_is_still_an_outlier(start):
    rewards = noise()
    clean = counted(lane(rewards))
    rewards[start : start + 20] = 1e12
    assert counted(lane(rewards)).value == pytest.approx(clean.value, rel=0.5)


def test_on_policy_the_scale_comes_down_once_a_large_penalty_is_avoided():
    rewards = noise(2000)
    rewards[::200] = -1e8
    recent = whole_run = counted(lane(rewards))
    assert recent.value > 1e6
    for _ in range(60):
        recent = recent.updated({0: lane(noise(2000))}, GAMMA, on_policy=True)
        whole_run = whole_run.updated({0: lane(noise(2000))}, GAMMA)
    assert recent.value == pytest.approx(10 * counted(lane(noise(2000))).value, rel=0.5)
    assert whole_run.value > 1e6
    again = recent.updated({0: lane(rewards)}, GAMMA, on_policy=True)
    assert learned(again, [-1e8])[0] == pytest.approx(-10, rel=0.05)


def test_the_scale_of_a_sparse_reward_is_kept_while_none_comes():
    scale = counted(lane(([0] * 199 + [1]) * 5))
    for _ in range(20):
        scale = scale.updated({0: lane([0] * 2000)}, GAMMA, on_policy=True)
    assert scale.value == pytest.approx(0.1, rel=0.05)
