"""Where an iteration's time went."""

import time
from collections.abc import Callable
from dataclasses import dataclass


class Stopwatch:
    """Adds up the time spent inside its `with` blocks."""

    def __init__(self, clock: Callable[[], float] | None = None) -> None:
        self._clock = clock or time.perf_counter
        self._total = 0.0
        self._began = 0.0
        self._running = False

    def __enter__(self) -> None:
        self._began = self._clock()
        self._running = True

    def __exit__(self, *_: object) -> None:
        self._total += self._clock() - self._began
        self._running = False

    def lap(self) -> float:
        """The seconds counted since the last lap. It may be called inside a block."""
        now = self._clock()
        total = self._total
        if self._running:
            total += now - self._began
        self._total = 0.0
        self._began = now
        return total


@dataclass
class TimeSpent:
    """Seconds. `env` and `acting` are an average runner's, and the others the driver's."""

    env: float = 0.0
    acting: float = 0.0
    learning: float = 0.0
    sampling: float = 0.0  # asking runners and waiting for them
    evaluation: float = 0.0

    def timers(self, total: float) -> dict[str, float]:
        """Shares of `total`. Work that runners did while the driver was busy delayed nothing, so it is left out."""
        work = self.env + self.acting
        share = min(self.sampling / work, 1.0) if work else 0.0
        return {
            "env_s": share * self.env,
            "acting_s": share * self.acting,
            "waiting_s": max(self.sampling - work, 0.0),
            "learning_s": self.learning,
            "evaluation_s": self.evaluation,
            "other_s": max(total - self.sampling - self.learning - self.evaluation, 0.0),
        }
