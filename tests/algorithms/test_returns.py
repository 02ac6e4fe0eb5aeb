import numpy as np
import pytest

from ray_rl.algorithms.returns import advantages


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
