import math

import numpy as np
import pytest
from scipy import stats

from ray_rl.core.intervals import mean_interval, paired_difference, student_interval, unpaired_difference

DRAWS = 2000
# How to draw returns, and their true mean.
RETURNS = {
    "normal": (lambda rng, size: rng.normal(3, 2, size), 3),
    "uniform": (lambda rng, size: rng.random(size), 0.5),
    "exponential": (lambda rng, size: rng.exponential(2, size), 2),
    "rare large costs": (lambda rng, size: -rng.lognormal(0, 0.5, size), -math.exp(0.125)),
    "counts": (lambda rng, size: rng.poisson(3, size), 3),
    "successes": (lambda rng, size: rng.random(size) < 0.8, 0.8),
}


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for _, low, high in intervals])


@pytest.mark.parametrize("count", [10, 30, 100])
@pytest.mark.parametrize("kind", RETURNS)
def test_a_means_interval_holds_the_truth_95_times_in_100(kind, count):
    draw, truth = RETURNS[kind]
    samples = draw(np.random.default_rng(0), (DRAWS, count))
    assert 0.92 <= coverage([mean_interval(each, rate=kind == "successes") for each in samples], truth) <= 0.98


@pytest.mark.parametrize("count", [10, 30, 100])
@pytest.mark.parametrize("kind", ["normal", "exponential", "successes"])
@pytest.mark.parametrize("difference", [paired_difference, unpaired_difference])
def test_a_differences_interval_holds_the_truth_95_times_in_100(difference, kind, count):
    rng = np.random.default_rng(1)
    draw, truth = RETURNS[kind]
    first = draw(rng, (DRAWS, count))
    second = draw(rng, (DRAWS, count)) * (rng.random((DRAWS, count)) < 0.6)
    assert 0.92 <= coverage(map(difference, first, second), 0.4 * truth) <= 0.98


def test_symmetric_values_get_students_interval():
    values = [1, 2, 3, 4, 5]
    assert mean_interval(values) == pytest.approx((3, *stats.ttest_1samp(values, 0).confidence_interval()))


def test_skewed_values_get_more_than_students_interval_on_the_side_of_their_tail():
    values = [1, 1, 2, 2, 14]
    plain = student_interval(values)
    assert plain == pytest.approx((4, *stats.ttest_1samp(values, 0).confidence_interval()))
    assert mean_interval(values).low == plain.low
    assert mean_interval(values).high > plain.high


@pytest.mark.parametrize("successes", [0, 3, 10])
def test_a_rate_gets_wilsons_interval(successes):
    expected = stats.binomtest(successes, 10).proportion_ci(method="wilson")
    assert mean_interval(np.arange(10) < successes, rate=True) == pytest.approx((successes / 10, *expected))


def test_pairing_removes_what_the_scenarios_share():
    luck = np.random.default_rng(0).normal(0, 100, 30)
    assert paired_difference(luck + 1, luck) == pytest.approx((1, 1, 1))
    assert not unpaired_difference(luck + 1, luck).excludes_zero


@pytest.mark.parametrize("values", [[0.1, 0.7, 5.0], [0, 1, 1, 0]])
def test_values_differ_from_themselves_by_exactly_zero(values):
    assert paired_difference(values, values) == (0, 0, 0)


def test_equal_values_have_no_spread_and_one_value_has_no_bounds():
    assert mean_interval([0.1] * 7) == (0.1, 0.1, 0.1)
    assert mean_interval([4]) == (4, -math.inf, math.inf)
    assert paired_difference([4], [1]) == unpaired_difference([4], [1]) == (3, -math.inf, math.inf)


def test_missing_values_are_left_out_with_their_partners():
    assert mean_interval([2, math.nan, 4]) == mean_interval([2, 4])
    assert paired_difference([5, math.nan, 7, 9], [1, 2, 4, math.nan]) == paired_difference([5, 7], [1, 4])
    assert np.isnan(mean_interval([math.nan], rate=True)).all()
    assert np.isnan(unpaired_difference([], [1, 2])).all()


def test_more_confidence_takes_a_wider_interval():
    usual = mean_interval([1, 2, 4, 8])
    surer = mean_interval([1, 2, 4, 8], confidence=0.99)
    assert surer.low < usual.low < usual.high < surer.high
