"""When each iteration ended, so that a score or a video that comes late is shown at the weights that earned it."""

from collections import deque
from typing import Any, cast

from ray_rl.core.result import Result

_LAG = 10_000  # iterations that are remembered
_KEYS = {"iteration": "training_iteration", "steps": "num_env_steps_sampled_lifetime", "seconds": "time_total_s"}

Point = dict[str, Any]


class Timeline:
    def __init__(self) -> None:
        self._recent: deque[Point] = deque(maxlen=_LAG)

    def add(self, result: Result) -> Point:
        self._recent.append({name: cast(Point, result)[key] for name, key in _KEYS.items()})
        return self._recent[-1]

    def when(self, iteration: int) -> Point:
        """The point at which this iteration ended. An iteration before all that are known gets the earliest point."""
        if not iteration:
            return dict.fromkeys(_KEYS, 0)
        known = next((point for point in reversed(self._recent) if point["iteration"] <= iteration), self._recent[0])
        return known | {"iteration": iteration}
