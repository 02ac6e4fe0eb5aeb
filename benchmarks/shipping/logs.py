"""Tasks to learn from a log alone, each with the controller that wrote the log. Nothing here imports ray_rl."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from benchmarks.untuned.episodes import EPISODES, FRESH, mean_return
from examples.controllers import pendulum, play, weak_pendulum
from examples.warehouse import LARGEST_ORDER, PALLET, Warehouse, base_stock

Controller = Callable[[np.ndarray], Any]
Cell = tuple[int, int]

_PLAN = (
    "S..#...",
    "##.#.#.",
    "...#.#.",
    ".###.#.",
    ".....#.",
    ".#.###.",
    ".#..#G.",
)
_CELLS = [(row, column) for row, line in enumerate(_PLAN) for column, mark in enumerate(line) if mark != "#"]
_START = (0, 0)
_GOAL = (6, 5)
_MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_STRIDE = 0.5  # cells
_LONGEST = 150
_LOGGED_CELLS = 12.5  # that a logged episode can cover along an axis


class Maze(gym.Env):
    """A point that is paid 1 on reaching the goal, 25 cells from the start. It moves up to half a cell along each axis.

    With `discrete` actions it steps from one cell's centre to the next. `logging` episodes start anywhere, and are too
    short to get from the start to the goal.
    """

    observation_space = spaces.Box(-0.5, len(_PLAN) - 0.5, (2,))

    def __init__(self, discrete: bool = False, logging: bool = False) -> None:
        self.action_space = spaces.Discrete(len(_MOVES)) if discrete else spaces.Box(-1, 1, (2,))
        self._discrete = discrete
        self._stride = 1.0 if discrete else _STRIDE
        self._longest = int(_LOGGED_CELLS / self._stride) if logging else _LONGEST
        self._logging = logging

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        cell = _START
        if self._logging:
            cell = self.np_random.choice([each for each in _CELLS if each != _GOAL])
        scatter = 0.0 if self._discrete else 0.4
        self._place = cell + self.np_random.uniform(-scatter, scatter, 2)
        self._steps = 0
        return self._place.astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        move = _MOVES[action] if self._discrete else np.clip(action, -1, 1)
        for along_one_axis in np.diag(self._stride * move):  # so that it slides along a wall
            if _cell_of(self._place + along_one_axis) in _CELLS:
                self._place = self._place + along_one_axis
        self._steps += 1
        arrived = _cell_of(self._place) == _GOAL
        out_of_time = self._steps >= self._longest
        return self._place.astype(np.float32), float(arrived), arrived, out_of_time, {}


def _cell_of(place: np.ndarray) -> Cell:
    return round(float(place[0])), round(float(place[1]))


@cache
def _ways_to(target: Cell) -> dict[Cell, Cell]:
    """For each cell, the next one on the way to the target."""
    ways = {target: target}
    reached = [target]
    for cell in reached:
        for neighbour in map(_cell_of, cell + _MOVES):
            if neighbour in _CELLS and neighbour not in ways:
                ways[neighbour] = cell
                reached.append(neighbour)
    return ways


def walk(place: np.ndarray, target: Cell = _GOAL, discrete: bool = False) -> Any:
    heading = np.clip((_ways_to(target)[_cell_of(place)] - place) / _STRIDE, -1, 1).astype(np.float32)
    return int(np.argmax(_MOVES @ heading)) if discrete else heading


def noisy(controller: Controller, space: Any, noise: float, rng: np.random.Generator) -> Controller:
    """`noise` is the chance of a random choice, or a Box's standard deviation, as a share of half its range."""

    def act(observation: np.ndarray) -> Any:
        if isinstance(space, spaces.Discrete):
            return int(rng.integers(space.n)) if rng.random() < noise else controller(observation)
        action = rng.normal(controller(observation), noise * (space.high - space.low) / 2)
        return action.clip(space.low, space.high).astype(np.float32)

    return act


def _wanderer(env: gym.Env, rng: np.random.Generator) -> Controller:
    """It heads for a cell of its own choosing, and knows nothing of the goal."""
    discrete = isinstance(env.action_space, spaces.Discrete)
    target = _CELLS[rng.integers(len(_CELLS))]
    return noisy(partial(walk, target=target, discrete=discrete), env.action_space, 0.4, rng)


def _weak_pendulum(env: gym.Env, rng: np.random.Generator) -> Controller:
    return partial(weak_pendulum, rng=rng)


def _expert_or_random(env: gym.Env, rng: np.random.Generator) -> Controller:
    return pendulum if rng.random() < 0.5 else lambda _: rng.uniform(-2, 2, 1).astype(np.float32)


def _low_stock(env: gym.Env, rng: np.random.Generator) -> Controller:
    return noisy(partial(base_stock, level=2000), env.action_space, 400 / (LARGEST_ORDER / 2), rng)


def _pallets(observation: np.ndarray, level: float) -> int:
    return round(float(base_stock(observation, level)[0]) / PALLET)


def _few_pallets(env: gym.Env, rng: np.random.Generator) -> Controller:
    return noisy(partial(_pallets, level=2000), env.action_space, 0.2, rng)


def _pilot(observation: np.ndarray) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic  # only this log needs Box2D

    return heuristic(_lander(), observation)


@cache
def _lander() -> gym.Env:
    return gym.make("LunarLander-v3")


def _shaky_pilot(env: gym.Env, rng: np.random.Generator) -> Controller:
    return noisy(_pilot, env.action_space, 0.4, rng)


class Log(NamedTuple):
    make_env: Callable[[], gym.Env]
    logger: Callable[[gym.Env, np.random.Generator], Controller]  # gives the controller of one episode
    expert: Controller
    episodes: int
    make_logged_env: Callable[[], gym.Env] | None = None
    as_table: bool = False  # a CSV file that has no spaces and no final observations, in place of a Minari dataset

    def record(self, seed: int) -> list[EpisodeBuffer]:
        env = (self.make_logged_env or self.make_env)()
        rng = np.random.default_rng(seed)
        return [play(env, self.logger(env, rng), 10_000 * seed + number) for number in range(self.episodes)]

    def bounds(self) -> dict[str, float]:
        """The mean returns of the logged controller and of the expert, on the episodes that a policy is scored on."""
        env = self.make_env()
        rng = np.random.default_rng(FRESH)
        returns = [sum(play(env, self.logger(env, rng), FRESH + number).rewards) for number in range(EPISODES)]
        return {"controller": float(np.mean(returns)), "expert": mean_return(env, self.expert)}


_PENDULUM = partial(gym.make, "Pendulum-v1")
_GRID = partial(Maze, discrete=True)
LOGS = {
    "Pendulum": Log(_PENDULUM, _weak_pendulum, pendulum, 100),
    "MixedPendulum": Log(_PENDULUM, _expert_or_random, pendulum, 50),
    "Maze": Log(Maze, _wanderer, walk, 600, partial(Maze, logging=True)),
    "DiscreteMaze": Log(_GRID, _wanderer, partial(walk, discrete=True), 600, partial(_GRID, logging=True)),
    "Warehouse": Log(Warehouse, _low_stock, partial(base_stock, level=4400), 300),
    "Pallets": Log(partial(Warehouse, pallets=True), _few_pallets, partial(_pallets, level=4400), 300, as_table=True),
    "LunarLander": Log(partial(gym.make, "LunarLander-v3"), _shaky_pilot, _pilot, 200),
}
