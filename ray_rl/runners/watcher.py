"""Decides which episodes are recorded, and tells the recorder when to take frames."""

from collections import deque
from typing import Any

from ray_rl.envs.batch import EnvBatch
from ray_rl.video.recorder import Recorder


class Watcher:
    """The lanes report every episode's beginning, steps and end. Only episodes that were cued cost anything."""

    def __init__(self, envs: EnvBatch, recorder: Recorder, pool: str, max_steps: int) -> None:
        self._envs, self._recorder, self._pool, self._max_steps = envs, recorder, pool, max_steps
        self._cues: dict[int, deque[int]] = {}
        self._steps: dict[int, int] = {}
        self.weights_iteration = 0

    @property
    def busy(self) -> bool:
        return bool(self._recorder.takes) or any(self._cues.values())

    def cue(self, index: int, episode: int) -> None:
        """Record the next episode that this env begins, under this number."""
        self._cues.setdefault(index, deque()).append(episode)

    def began(self, index: int) -> None:
        if self._cues.get(index):
            label = f"{self._pool}_iteration{self.weights_iteration:06d}_episode{self._cues[index].popleft()}"
            self._steps[index] = 0
            self._recorder.begin(index, label, self.weights_iteration)

    def stepped(self, returns: Any) -> None:
        """Every env has taken a step. `returns` has each one's return so far."""
        for index in list(self._recorder.takes):
            if self._envs.shows(index):
                self._recorder.capture(index)
            self._steps[index] += 1
            if self._steps[index] >= self._max_steps:
                self.ended(index, float(returns[index]))

    def ended(self, index: int, episode_return: float) -> None:
        self._recorder.end(index, episode_return)
