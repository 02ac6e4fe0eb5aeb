"""Playing some training episodes as the policy will act once it is in use."""

import math

import numpy as np

# Without a time limit, the likeliest actions may go round in circles, and an on-policy learner would never get the
# steps that could change them. So noise returns to an episode that has run this many times the longest exploring one.
_PATIENCE = 4
_LEAST_STEPS = 1000


class NoiselessEpisodes:
    """One in `every` of each lane's episodes. The lanes take turns, so that envs which differ all count alike."""

    def __init__(self, every: int, lanes: int, first_env: int = 0) -> None:
        """`first_env` is the first lane's place among all the runners' envs, so that runners take turns too."""
        self._every = every
        self._turns = first_env + np.arange(lanes)
        self._longest = 0  # of the exploring episodes that have ended
        self.lanes = np.zeros(lanes, bool)  # flags those that are in such an episode

    def begin(self, lanes: int | np.ndarray) -> None:
        """This lane, or those that are flagged, begin an episode."""
        self._turns[lanes] += 1
        self.lanes[lanes] = self._turns[lanes] % self._every == 0

    def end(self, lane: int, length: int) -> None:
        if not self.lanes[lane]:
            self._longest = max(self._longest, length)

    def next_steps(self, lengths: np.ndarray) -> np.ndarray:
        """Flags the lanes whose next step has no noise, given their episodes' `lengths` so far."""
        most_steps = max(_PATIENCE * self._longest, _LEAST_STEPS) if self._longest else math.inf
        return self.lanes & (lengths < most_steps)
