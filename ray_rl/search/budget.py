"""How a search's time is divided. A wave is the time of one run, during which every slot has one."""

import math
import time
from dataclasses import dataclass

from ray_rl.core.errors import ConfigError

LEAST_MINUTES = 0.5
MOST_SEEDS = 10
OVERHEAD_S = 1.0  # of a run, until some have been measured

_LEAST_SEEDS = 4
_WHOLE_TRIALS = 16  # whose time the search should have. Early stopping makes about twice as many of them
_FEWEST_WAVES = 3
_MOST_WAVES = 10
_SHORTEST_TRIAL_S = 0.5
_WARM_UP_S = 5.0  # in which the first trials import their framework
_CLOSING_S = 4.0  # to end the trials and Ray, and to write the results
_CLOSING_S_PER_RUN = 0.02


@dataclass(frozen=True)
class Clock:
    minutes: float
    spent_before_s: float  # by the commands that this one resumes
    began: float  # by `time.monotonic`

    def spent_s(self) -> float:
        return self.spent_before_s + time.monotonic() - self.began

    def left_s(self, runs: int = 0) -> float:
        """For training, before the results of so many runs have to be written."""
        return 60 * self.minutes - self.spent_s() - _CLOSING_S - _CLOSING_S_PER_RUN * runs


def seeds_for(slots: int) -> int:
    """How many new seeds the confirmation is sure to have: four, or more if they take no longer."""
    return min(math.ceil(_LEAST_SEEDS / slots) * slots, MOST_SEEDS)


def trial_seconds(clock: Clock, slots: int, *, has_stop: bool) -> float:
    """For how long a trial trains. With a `stop` of the user's this is only a limit, so it is as long as it can be."""
    confirming = 2 * math.ceil(seeds_for(slots) / slots)
    searching = _FEWEST_WAVES if has_stop else min(max(_WHOLE_TRIALS // slots, _FEWEST_WAVES + 1), _MOST_WAVES)
    usable_s = clock.left_s() - _WARM_UP_S
    lacking_s = (2 + confirming) * (_SHORTEST_TRIAL_S + OVERHEAD_S) - usable_s
    if lacking_s > 0:
        enough = math.ceil((60 * clock.minutes + lacking_s) / 30) / 2
        raise ConfigError(
            f"--minutes {clock.minutes:g} is too little here: starting took {clock.spent_s():.0f} s, and confirming a "
            f"winner takes {2 * seeds_for(slots)} runs, {slots} at a time. Give at least {enough:g}."
        )
    seconds = 0.9 * usable_s / (searching + confirming) - OVERHEAD_S
    return float(f"{max(seconds, _SHORTEST_TRIAL_S):.2g}")
