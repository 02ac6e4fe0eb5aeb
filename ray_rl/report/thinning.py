"""Keeping a series the same size however long it grows."""

from collections.abc import Sequence
from typing import Any

Point = dict[str, Any]


class Thinned:
    """Evenly spaced points of a series, with the first, the last and the one of the highest "score"."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._stride = 1
        self.count = 0
        self._kept: dict[int, Point] = {}
        self._last: dict[int, Point] = {}
        self._best: dict[int, Point] = {}

    def add(self, point: Point) -> None:
        self._last = {self.count: point}
        if point.get("score") is not None and all(point["score"] >= best["score"] for best in self._best.values()):
            self._best = self._last
        if self.count % self._stride == 0:
            self._kept |= self._last
        if len(self._kept) > self._most:
            self._stride *= 2
            self._kept = {number: kept for number, kept in self._kept.items() if number % self._stride == 0}
        self.count += 1

    def latest(self) -> Point:
        """Empty until there is one."""
        return self._last.get(self.count - 1, {})

    def points(self) -> list[Point]:
        return [point for _, point in sorted((self._kept | self._best | self._last).items())]


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    series = Thinned(most)
    for point in points:
        series.add(point)
    return series.points()
