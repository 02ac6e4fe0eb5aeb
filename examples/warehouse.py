"""A business problem in its own units: stock in thousands of items, and rewards near 100,000. Nothing is scaled.

`base_stock` is the rule of thumb that a learned policy has to beat.
"""

import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces

WEEKS = 52  # in an episode
SEASON = 13  # weeks from one peak of demand to the next
MEAN_DEMAND = 1000  # items a week
SWING = 0.8  # of the season, as a share of the mean demand
NOISE = 0.15  # of a week's demand, as a share of its forecast
LEAD_TIME = 2  # weeks from an order to its delivery
FORECAST_WEEKS = 4
LARGEST_ORDER = 4000  # items
PALLET = 250  # items

PRICE = 200  # for an item sold
UNIT_COST = 100  # for an item ordered
ORDER_COST = 5000  # for an order of any size
HOLDING_COST = 8  # for an item that is left at the end of a week


class Warehouse(gym.Env):
    """Each week, choose how many items to order. The reward is the week's profit, and demand that is not met is lost.

    The observation is the stock, then the orders on their way, soonest first, and then the forecast of demand from this
    week on. The action is a number of items, or with `pallets` a Discrete number of pallets, as DQN needs.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, pallets: bool = False, render_mode: str | None = None) -> None:
        self.pallets = pallets
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, np.inf, (LEAD_TIME + FORECAST_WEEKS,))
        if pallets:
            self.action_space = spaces.Discrete(LARGEST_ORDER // PALLET + 1)
        else:
            self.action_space = spaces.Box(0, LARGEST_ORDER, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.week = 0
        self.first_week = self.np_random.uniform(0, SEASON)  # of the season
        self.stock = self.np_random.uniform(1000, 3000)
        self.on_the_way = [0.0] * (LEAD_TIME - 1)
        self.history = []
        return self.observe(), {}

    def step(self, action) -> tuple[np.ndarray, float, bool, bool, dict]:
        order = int(action) * PALLET if self.pallets else round(float(action[0]))
        demand = max(self.forecast(self.week) * self.np_random.normal(1, NOISE), 0.0)
        sold = min(self.stock, demand)
        self.history.append((self.stock, demand))
        self.stock -= sold

        profit = PRICE * sold - UNIT_COST * order - HOLDING_COST * self.stock
        if order > 0:
            profit -= ORDER_COST

        self.on_the_way.append(order)
        self.stock += self.on_the_way.pop(0)
        self.week += 1
        out_of_time = self.week == WEEKS  # the business goes on, so this is a truncation
        return self.observe(), profit, False, out_of_time, {"lost_demand": demand - sold}

    def forecast(self, week: int) -> float:
        return MEAN_DEMAND * (1 + SWING * math.sin(2 * math.pi * (self.first_week + week) / SEASON))

    def observe(self) -> np.ndarray:
        forecasts = [self.forecast(self.week + ahead) for ahead in range(FORECAST_WEEKS)]
        return np.array([self.stock, *self.on_the_way, *forecasts], np.float32)

    def render(self) -> np.ndarray:
        """A bar for each week so far: green for what was sold, grey for what was left, and red for lost demand."""
        items_a_pixel = 20
        bar = 8  # pixels
        image = np.full((240, bar * WEEKS, 3), 245, np.uint8)
        for week, (stock, demand) in enumerate(self.history):
            column = image[::-1, week * bar : (week + 1) * bar - 1]
            column[: int(stock / items_a_pixel)] = (170, 175, 185)
            column[: int(demand / items_a_pixel)] = (210, 60, 50)
            column[: int(min(stock, demand) / items_a_pixel)] = (70, 170, 90)
        return image


def base_stock(observation: np.ndarray, level: float) -> np.ndarray:
    """Order what brings the stock, with the orders on their way, up to `level`."""
    position = observation[:LEAD_TIME].sum(keepdims=True)
    return np.clip(level - position, 0, LARGEST_ORDER)
