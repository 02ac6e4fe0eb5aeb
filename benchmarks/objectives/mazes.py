"""A maze whose only reward is at its far end, with a screen that can show noise."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_PLAN = (
    "S#G........",
    ".#######.#.",
    ".......#.#.",
    "######.#.##",
    ".....#.#...",
    ".#####.#.#.",
    ".#.....#.#.",
    ".#.#####.#.",
    ".#.#...#.#.",
    ".#.#.#.###.",
    ".....#.....",
)
_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_SIDE = len(_PLAN)
_SCREEN = 16  # numbers
_NEAR = 2  # moves from the start
_LONGEST = 120
_ZOOM = 2  # pixels a cell, in an image


class Maze(gym.Env):
    """The agent sees its cell and a screen. `screen` is "off", or says where it shows fresh noise at every step: "near"
    the start, which tempts an agent to stay there, or "everywhere". With `image`, it sees a picture of both.
    """

    action_space = spaces.Discrete(len(_MOVES))

    def __init__(self, screen: str = "off", image: bool = False) -> None:
        self._screen = screen
        self._image = image
        self._walls = np.array([[cell == "#" for cell in row] for row in _PLAN])
        self.observation_space = spaces.Dict(cell=spaces.Discrete(_SIDE**2), screen=spaces.Box(0, 1, (_SCREEN,)))
        if image:
            self.observation_space = spaces.Box(0, 255, (_ZOOM * (_SIDE + 1), _ZOOM * _SIDE, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = (0, 0)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        row = self._place[0] + _MOVES[action][0]
        column = self._place[1] + _MOVES[action][1]
        if 0 <= row < _SIDE and 0 <= column < _SIDE and _PLAN[row][column] != "#":
            self._place = (row, column)
        self._steps += 1
        arrived = _PLAN[self._place[0]][self._place[1]] == "G"
        return self._observe(), float(arrived), arrived, self._steps >= _LONGEST, {}

    def _observe(self) -> Any:
        row, column = self._place
        screen = np.zeros(_SCREEN, np.float32)
        if self._screen == "everywhere" or (self._screen == "near" and row <= _NEAR and column == 0):
            screen = self.np_random.random(_SCREEN, np.float32)
        if not self._image:
            return {"cell": row * _SIDE + column, "screen": screen}
        picture = np.vstack([0.25 * self._walls, screen[:_SIDE]])
        picture[self._place] = 1
        return (255 * picture).astype(np.uint8).repeat(_ZOOM, 0).repeat(_ZOOM, 1)[..., None]
