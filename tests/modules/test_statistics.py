"""What the observation filters make of numbers in any units, of outliers and of flags."""

import numpy as np
import pytest
from gymnasium import spaces

from ray_rl.modules.normaliser import Normaliser
from ray_rl.modules.statistics import MeanStdFilter, RobustFilter

ROWS = 2000


def fitted(*batches, kind=RobustFilter, bounds=(-np.inf, np.inf)):
    """A function that scales one entry, with the statistics of these batches."""
    moments = kind().initial(*np.reshape(bounds, (2, 1)).astype(float))
    normaliser = Normaliser({"count": np.zeros(())} | {f"obs/{name}": array for name, array in moments.items()})
    for batch in batches:
        normaliser = normaliser.updated({"obs": np.float32(batch)[:, None]}, np.ones(len(batch), bool))
    return lambda *values: normaliser({"obs": np.float32(values)[:, None]})["obs"][:, 0]


def gaussian(batches):
    return np.random.default_rng(0).standard_normal((batches, ROWS))


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-9, 0), (1e-3, 1), (50, 1000), (1, 1e4), (1e12, -1e13)])
def test_a_gaussian_entry_is_scaled_alike_in_any_units(unit, shift):
    scale = fitted(*(unit * gaussian(10) + shift))
    expected = np.sqrt(2 / np.pi) * np.array([-2, 0, 1])
    assert scale(*(unit * np.array([-2, 0, 1]) + shift)) == pytest.approx(expected, abs=0.03)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [RobustFilter, MeanStdFilter])
def test_a_value_whose_scaling_overflows_is_clipped_without_a_warning(kind):
    assert list(fitted(*(1e-3 * gaussian(2)), kind=kind)(1e37, -3e38)) == [10, -10]


def test_until_there_are_statistics_the_bounds_stand_in_for_them():
    assert list(fitted(bounds=(950, 1050))(950, 1000, 1025)) == [-1, 0, 0.5]
    assert list(fitted(bounds=(0, np.inf))(0.5, 1000)) == [0.5, 10]


@pytest.mark.parametrize("kind", [RobustFilter, MeanStdFilter])
@pytest.mark.parametrize("batch", [0, 2])
@pytest.mark.parametrize("copies", [1, 8])
def test_an_outlier_hardly_moves_the_statistics(kind, batch, copies):
    clean = gaussian(5)
    glitched = clean.copy()
    glitched[batch, :copies] = 1e6
    assert fitted(*glitched, kind=kind)(-1, 1) == pytest.approx(fitted(*clean, kind=kind)(-1, 1), rel=0.2)


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("ones", [1, 20, 1000, 1999])
def test_a_flag_moves_by_two_however_rare_it_is(ones, unit):
    flags = unit * (np.arange(ROWS) < ones)
    off, on = fitted(flags, flags, np.zeros(ROWS) + flags[ROWS // 2], flags)(0, unit)
    assert on - off == pytest.approx(2, abs=0.01)


def test_a_rare_entry_with_two_signs_stays_small():
    board = np.zeros(ROWS)
    board[:2] = -1, 1
    assert fitted(board, board, board)(-1, 0, 1) == pytest.approx([-1, 0, 1], abs=0.01)


@pytest.mark.parametrize("constant", [0, 0.1, 1e4])
def test_an_entry_that_has_never_varied_is_zero_and_then_moves_like_a_flag(constant):
    scale = fitted(*np.full((3, ROWS), constant))
    assert list(scale(constant, constant + 1e-2, constant - 1e6)) == [0, 2, -2]


def test_an_outlier_in_an_entry_that_has_never_varied_does_not_set_its_scale():
    glitched = np.zeros(ROWS)
    glitched[0] = 1e6
    levels = np.zeros(ROWS)
    levels[:10] = 1
    assert fitted(glitched, levels, levels)(0, 0.5, 1) == pytest.approx([0, 1, 2], abs=0.01)


def test_an_entry_that_jumps_to_another_size_is_followed_at_once():
    small, large = gaussian(2)
    low, high = fitted(small, 1e4 * large)(-1e4, 1e4)
    assert 1.5 < high - low < 3


def test_an_entry_that_keeps_growing_is_never_clipped():
    stock = 1.001 ** np.arange(10 * ROWS).reshape(10, ROWS)
    assert all(0 < fitted(*stock[:seen])(stock[seen - 1, -1])[0] < 10 for seen in range(1, 11))


def test_a_wide_observation_gets_its_statistics_from_every_lane():
    lanes = np.broadcast_to(np.arange(8, dtype=np.float32)[:, None], (256, 8, 1000))
    space = spaces.Box(0, 7, (1000,))
    moments = RobustFilter().merged(RobustFilter().initial(space.low, space.high), lanes.reshape(-1, 1000), 1.0)
    assert moments["mean"] == pytest.approx(3.5, abs=0.05)
