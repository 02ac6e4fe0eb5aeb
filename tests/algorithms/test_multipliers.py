"""A multiplier's steps, against values worked out on paper. The par is 10 throughout, so the knee is 3."""

from math import exp

import numpy as np
import pytest

from ray_rl.algorithms.multipliers import Controller, Spread, Tally


def after(*rounds, limit=10, pace=1, start=Controller()):  # noqa: B008
    """Each round is 100 noiseless episodes that all cost the same."""
    for cost in rounds:
        start = start.after_noiseless([cost] * 100, limit, pace, par=10)
    return start


def test_an_excess_raises_the_integral_step_by_step_and_the_multiplier_at_once():
    # The error is (30 - 10) / ((30 + 10) / 2) = 1.
    for steps in (1, 2, 3):
        controller = after(*[30] * steps)
        assert controller.integral == pytest.approx(3 * exp(0.25 * steps) - 3)
        assert controller.multiplier(10) == pytest.approx(3 * exp(0.25 * steps + 1) - 3)


def test_at_the_limit_the_multiplier_is_the_integral_and_stays():
    controller = after(30, 30, 10, 10, 10)
    assert controller.multiplier(10) == pytest.approx(controller.integral) == pytest.approx(3 * exp(0.5) - 3)


def test_a_swing_halves_the_gain_and_a_lasting_error_brings_it_back():
    swung = after(30, 30, 30, 30, 6)
    # The integral's error is against the size so far, (6 - 10) / 20. The proportional one is (6 - 10) / 8.
    assert swung.integral == pytest.approx(3 * exp(1 + 0.25 * 0.5 * -0.2) - 3)
    assert swung.multiplier(10) == pytest.approx(3 * exp(0.975 + 0.5 * -0.5) - 3)
    assert after(6, 6, start=swung).gain == pytest.approx(0.5 * exp(2 * 0.05))


def test_a_slack_limit_leaves_no_debt_to_work_off():
    slack = after(*[2] * 50)
    assert slack.multiplier(10) == 0
    # The error is (30 - 10) / ((2 + 10) / 2), at the full gain.
    assert after(30, start=slack).integral == pytest.approx(3 * exp(0.25 * 20 / 6) - 3)


def test_a_limit_that_is_out_of_reach_does_not_wind_the_multiplier_up():
    for steps in (20, 2000):
        assert after(*[30] * steps).multiplier(10) == after(*[30] * steps).integral == 20 * 10
    assert after(*[30] * 2000, *[0] * 12).multiplier(10) == 0


@pytest.mark.parametrize(("cost", "limit", "error"), [(5, 0, 2), (0, 0, 0), (-10, -30, 1), (10, -10, 2), (-30, -10, 0)])
def test_a_limit_may_be_zero_or_negative(cost, limit, error):
    assert after(cost, limit=limit).multiplier(limit) == pytest.approx(3 * exp(1.25 * error) - 3)


def test_a_step_counts_for_less_while_the_policy_has_had_no_time_to_answer():
    assert after(30, pace=0.2).integral == pytest.approx(3 * exp(0.25 * 0.2) - 3)


def test_few_episodes_that_vary_much_count_for_less():
    # Neighbours differ by 40, so the variance is 40² / 2. For a standard error of 0.2 * 20 that takes 50 episodes.
    known = Controller().after_noiseless([10, 50] * 10, 10, 1, par=10)
    assert known.after_noiseless([30] * 5, 10, 1, par=10).integral == pytest.approx(3 * exp(0.25 + 0.25 * 0.1) - 3)


def test_exploring_episodes_move_the_multiplier_only_by_how_they_change():
    settled = after(30, 10, start=Controller().after_exploring([500] * 100, 10, 1))
    assert settled.multiplier(10) == pytest.approx(settled.integral)
    rising = settled.after_exploring([590] * 100, 10, 1)
    assert rising.integral == settled.integral
    # They have risen by 90, against their own size of (590 + 10) / 2.
    assert rising.multiplier(10) == pytest.approx(3 * exp(0.25 + 90 / 300) - 3)


def test_a_rare_cost_is_held_at_its_limit_on_average():
    rng = np.random.default_rng(0)
    controller = Controller()
    chances = []
    for _ in range(3000):
        chances.append(0.3 / (1 + controller.multiplier(0.02)))
        costs = (rng.random(10) < chances[-1]).astype(float).tolist()
        controller = controller.after_noiseless(costs, 0.02, 1, par=10)
    assert np.mean(chances[1000:]) == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize(
    ("mean", "limit", "urgency"),
    [(0.12, 0.1, 1), (0.2, 0.1, 4), (0.1, 0.2, 4), (0.15, 0, 9), (0.45, 0.1, 16), (0.55, 0.1, 1)],
)
def test_a_rare_costs_episodes_count_for_more_while_its_limit_is_clearly_missed(mean, limit, urgency):
    # The deviation is 1, so the tally's 1.5 standard errors are 0.05. The size is 0.5, so 100 episodes count in full.
    spread = Spread(count=900, remembered=100, deviation=1)
    known = Controller(cost=limit, par=10, noiseless_spread=spread, tally=Tally(episodes=900, mean=mean))
    controller = known.after_noiseless([limit + 0.5], limit, 1, par=10)
    assert controller.integral == pytest.approx(3 * exp(0.25 * urgency / 100) - 3)


def test_a_rare_cost_that_needs_a_high_price_reaches_its_limit_within_a_short_run():
    def last_chances(seed):
        rng = np.random.default_rng(seed)
        controller = Controller()
        chances = []
        for _ in range(200):
            chances.append(0.075 * exp(-controller.multiplier(0.03) / 75))
            controller = controller.after_noiseless(rng.poisson(chances[-1], 12).tolist(), 0.03, 1, par=10)
        return chances[150:]

    assert np.mean([last_chances(seed) for seed in range(8)]) == pytest.approx(0.03, rel=0.3)
