import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks.untuned.episodes import at_random, mean_return
from examples import warehouse
from examples.warehouse import Warehouse, base_stock


@pytest.mark.filterwarnings("ignore::UserWarning")  # Gymnasium advises against raw units
@pytest.mark.parametrize("pallets", [False, True])
def test_the_warehouse_keeps_gymnasiums_contract(pallets):
    check_env(Warehouse(pallets, render_mode="rgb_array"))


@pytest.mark.parametrize(("pallets", "order", "nothing"), [(False, [500], [0]), (True, 2, 0)])
def test_an_order_is_paid_for_at_once_and_sold_two_weeks_later(monkeypatch, pallets, order, nothing):
    monkeypatch.setattr(warehouse, "SWING", 0)
    monkeypatch.setattr(warehouse, "NOISE", 0)
    env = Warehouse(pallets)
    env.reset(seed=0)
    env.stock = 1200
    steps = [env.step(action) for action in [order, *[nothing] * 51]]
    _, rewards, terminations, truncations, infos = zip(*steps, strict=True)
    assert rewards[:4] == (200 * 1000 - 100 * 500 - 5000 - 8 * 200, 200 * 200, 200 * 500, 0)
    assert [info["lost_demand"] for info in infos[:4]] == [0, 800, 500, 1000]
    assert (any(terminations), truncations.index(True)) == (False, 51)


@pytest.mark.parametrize(("level", "order"), [(1000, 0), (2000, 500), (9000, 4000)])
def test_the_rule_of_thumb_counts_the_orders_on_their_way(level, order):
    assert base_stock(np.array([1200, 300, 900, 900, 900, 900]), level) == [order]


def test_the_forecast_beats_the_rule_which_beats_nothing_which_beats_chance():
    def by_forecast(observation):
        stock, on_the_way, this_week, next_week, on_arrival, _ = observation.tolist()
        left = max(max(stock - this_week, 0) + on_the_way - next_week, 0)
        return [max(1.3 * on_arrival - left, 0)]

    env = Warehouse()
    rule = mean_return(env, lambda observation: base_stock(observation, 4500))
    assert mean_return(env, by_forecast) > 1.2 * rule
    assert rule > mean_return(env, lambda _: [0]) > 0 > at_random(env)
