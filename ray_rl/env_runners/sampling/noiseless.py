"""Playing some training episodes as the policy will act once it is in use."""

import numpy as np

from ray_rl.modules.spaces.actions import Actions


class NoiselessEpisodes:
    """One in `every` of each lane's episodes. The lanes take turns, so that envs which differ all count alike."""

    def __init__(self, every: int, lanes: int, actions: Actions, first_env: int = 0) -> None:
        """`first_env` is the first lane's place among all the runners' envs, so that runners take turns too."""
        self._every = every
        self._actions = actions
        self._turns = first_env + np.arange(lanes)
        self.lanes = np.zeros(lanes, bool)  # flags those that are in such an episode

    def chosen(self, noisy: np.ndarray, inputs: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The `noisy` actions, but in such an episode the most likely one. `first` flags the lanes that begin one."""
        if first.any():
            self._turns += first
            self.lanes = self._turns % self._every == 0
        actions = np.array(noisy)
        actions[self.lanes] = self._actions.choose(inputs, None)[self.lanes]
        return actions
