"""A task that is small enough for every policy's true return to be worked out: when to service a machine that wears."""

from collections.abc import Callable

import numpy as np
import pandas as pd

LEVELS = 6  # of wear
WEEKS = 30
RUN, SERVICE = range(2)
PROFIT = np.array([1000.0, 950, 850, 700, 500, 250])  # of a week's running, at each level
BREAKDOWN = np.array([0, 0, 0.005, 0.02, 0.06, 0.15])  # the chance that it ends the episode
WEAR = 0.45  # the chance of reaching the next level
SERVICE_COST = 300.0
NOISE = 150.0  # of a reward
STARTS = 3  # a machine begins at one of the first so many levels


def service_from(level: int) -> Callable[[int], int]:
    return lambda wear: SERVICE if wear >= level else RUN


def true_return(service_chance: np.ndarray, weeks: int = WEEKS) -> float:
    """By dynamic programming, for the policy with this chance of a service at each level."""
    value = np.zeros(LEVELS)
    for _ in range(weeks):
        worn = np.append(value[1:], value[-1])
        running = PROFIT + (1 - BREAKDOWN) * (WEAR * worn + (1 - WEAR) * value)
        value = service_chance * (value[0] - SERVICE_COST) + (1 - service_chance) * running
    return float(value[:STARTS].mean())


def logged(service_chance: np.ndarray, episodes: int, seed: int, unfinished: float = 0.0) -> pd.DataFrame:
    """A table of that policy's weeks. The share of episodes that are `unfinished` are cut off at a random week."""
    rng = np.random.default_rng(seed)
    wear = rng.integers(STARTS, size=episodes)
    last_week = np.where(rng.random(episodes) < unfinished, rng.integers(WEEKS, size=episodes), WEEKS - 1)
    going = np.ones(episodes, bool)
    weeks = []
    for week in range(WEEKS):
        services = rng.random(episodes) < service_chance[wear]
        broke = ~services & (rng.random(episodes) < BREAKDOWN[wear])
        after = np.where(services, 0, np.minimum(wear + (rng.random(episodes) < WEAR), LEVELS - 1))
        columns = {
            "episode": np.arange(episodes),
            "step": week,
            "observation": wear,
            "action": services.astype(int),
            "reward": np.where(services, -SERVICE_COST, PROFIT[wear]) + rng.normal(0, NOISE, episodes),
            "next_observation": after,
            "terminated": broke,
            "truncated": ~broke & (week == last_week),
        }
        weeks.append(pd.DataFrame(columns)[going])
        going &= ~broke & (week < last_week)
        wear = after
    return pd.concat(weeks)
