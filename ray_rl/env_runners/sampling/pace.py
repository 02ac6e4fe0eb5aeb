"""Making each of a runner's envs count alike, however fast it is.

Envs that answer out of step take steps in proportion to their speed. Where a step's time depends on its episode, that
biases nothing, since every env plays each of its episodes to the end. Where one env is always the slower, its episodes
would be too rare. So every env is brought to the pace of the median one: a quicker env waits, and a slower one's
episodes count several times. Neither is decided by the episode itself, and a batch at most doubles.
"""

import numpy as np

# Envs count as equally fast while their steps differ by less than this factor and this number.
_FACTOR = 1.1
_SLACK = 64
MOST_COPIES = 16  # each takes a lane of the fragment
_REMEMBERED = 100_000  # steps of the median env, after which all counts are halved, since speeds may change


class Pace:
    def __init__(self, size: int) -> None:
        self._steps = np.zeros(size)
        self._owed = np.zeros(size)  # the fraction of a copy that rounding has left over
        self._limit = 0.0  # of steps, as it was last worked out

    def stepped(self, index: int) -> None:
        self._steps[index] += 1

    def is_ahead(self, index: int) -> bool:
        """Whether the env should wait. At least half of them never do."""
        if self._steps[index] > self._limit:
            if self._median() > _REMEMBERED:
                self._steps /= 2
            self._limit = _FACTOR * self._median() + _SLACK
        return bool(self._steps[index] > self._limit)

    def copies(self, index: int) -> int:
        """How many times the episode that this env begins should count."""
        median = self._median()
        own = self._steps[index]
        if median <= _FACTOR * own + _SLACK:
            return 1
        copies, self._owed[index] = divmod(self._owed[index] + min(median / max(own, 1), MOST_COPIES), 1)
        return int(copies)

    def forgive(self, index: int) -> None:
        """The env has been replaced, so the time that it lost says nothing of its speed."""
        self._steps[index] = self._median()

    def _median(self) -> float:
        """Of an even number, the quicker of the middle two."""
        return float(np.sort(self._steps)[len(self._steps) // 2])
