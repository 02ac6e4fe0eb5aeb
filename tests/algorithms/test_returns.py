import numpy as np
import pytest

from ray_rl.algorithms.returns import advantages, n_step_returns, vtrace


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(("lam", "targets"), [(0, [0.45, 1]), (1, [0.9, 1])])
def test_targets_of_a_two_step_episode(lam, targets):
    value = column(0.2, 0.5)
    advantage = advantages(column(0, 1), value, column(0.5, 0), column(False, True), gamma=0.9, lam=lam)
    np.testing.assert_allclose(advantage + value, column(*targets), rtol=1e-6)


def test_the_trace_stops_at_an_episode_end_and_the_written_bootstrap_is_used():
    reward, zero, next_value = column(1, 1, 1000), column(0, 0, 0), column(0, 10, 4)
    advantage = advantages(reward, zero, next_value, column(False, True, False), gamma=0.5, lam=1)
    np.testing.assert_allclose(advantage, column(4, 6, 1002))


def test_inputs_are_left_as_they_were():
    arrays = [column(1.0, 2.0), column(3.0, 4.0), column(4.0, 5.0), column(False, True)]
    before = [array.copy() for array in arrays]
    advantages(*arrays, gamma=0.9, lam=0.9)
    np.testing.assert_array_equal(arrays, before)


@pytest.mark.parametrize(
    ("reward", "ratio", "targets"), [((0, 0, 0, 1), (1, 1, 1, 1), (0.25, 0.5, 1, 2)), ((1, 1), (2, 0.5), (1.5, 1))]
)
def test_vtrace_targets_of_an_unfinished_fragment(reward, ratio, targets):
    zero, next_value = column(*[0.0] * len(reward)), column(*[0] * (len(reward) - 1), 2)
    _, target = vtrace(column(*reward), zero, next_value, zero > 0, column(*ratio), gamma=0.5, lam=1)
    np.testing.assert_allclose(target, column(*targets))


def test_vtrace_on_policy_is_the_generalised_advantage():
    rng = np.random.default_rng(0)
    steps = *rng.normal(size=(3, 9, 4)), rng.random((9, 4)) < 0.3
    advantage, target = vtrace(*steps, np.ones((9, 4)), gamma=0.9, lam=0.8)
    np.testing.assert_allclose(advantage, advantages(*steps, gamma=0.9, lam=0.8), atol=1e-6)
    np.testing.assert_allclose(target, advantage + steps[1], atol=1e-6)


def test_a_vtrace_advantage_has_no_ratio_of_its_own_and_the_cap_can_be_raised():
    zero = column(0.0, 0.0)
    advantage, target = vtrace(column(1, 1), zero, zero, zero > 0, column(0.5, 3), gamma=0.5, lam=1, clip=2)
    np.testing.assert_allclose(np.hstack([advantage, target]), [[2, 1], [1, 2]])


@pytest.mark.parametrize(("terminated", "factors"), [(True, [0.125, 0, 0, 0]), (False, [0.125, 0.125, 0.25, 0.5])])
def test_n_step_returns_stop_at_the_end_of_the_episode(terminated, factors):
    ends = column(0, 0, 0, 1, 0) > 0
    total, factor, span = n_step_returns(
        column(1, 2, 4, 8, 1000), ends & terminated, ends & (not terminated), n=3, gamma=0.5
    )
    assert [x[:4, 0].tolist() for x in (total, factor, span)] == [[3, 6, 8, 8], factors, [3, 3, 2, 1]]
