"""Passes the envs' progress on to the recorder, the live window, the callbacks and the actor's heartbeat."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ray_rl.core import Episode, heartbeat
from ray_rl.env_runners.hooks import EpisodeHooks
from ray_rl.envs.single_agent import Envs
from ray_rl.video.recorder import Recorder
from ray_rl.video.sender import FrameSender

SHOWN_ENV = 0  # the env that a live window shows
Measure = Callable[[int, Episode], dict[str, float]]  # the custom metrics of an env's episode, as it ends


class EpisodeMonitor:
    """A sampler reports every episode's start, steps and end. Only episodes that are recorded cost anything."""

    def __init__(
        self,
        envs: Envs,
        recorder: Recorder,
        sender: FrameSender | None,
        measure: Measure | None,
        pool: str,
        limit: int,
        opponents: Sequence[str] = (),
    ) -> None:
        self._envs, self._recorder, self._sender, self._measure = envs, recorder, sender, measure
        self._pool, self._max_steps, self._opponents = pool, limit, opponents
        self._requested: dict[int, deque[tuple[int, str | None]]] = {}  # by env, each video's number and caption
        self._steps: dict[int, int] = {}
        self._showing = False
        self.weights_iteration = 0
        self.hooks: EpisodeHooks | None = None  # RLlib's, which a sampler also tells of each step's values

    @property
    def busy(self) -> bool:
        return bool(self._recorder.active) or any(self._requested.values())

    def warn(self, message: str) -> None:
        """Have the driver log this, once."""
        self._recorder.notify(logging.WARNING, message)

    def request_video(self, index: int, episode: int, caption: str | None = None) -> None:
        """Record the next episode that this env begins, under this number."""
        self._requested.setdefault(index, deque()).append((episode, caption))

    def began(self, index: int) -> None:
        self._recorder.drop(index)  # only an abandoned episode leaves a recording open
        if self._requested.get(index):
            number, caption = self._requested[index].popleft()
            label = f"{self._pool}_iteration{self.weights_iteration:06d}_episode{number}"
            self._steps[index] = 0
            self._recorder.begin(index, label, self.weights_iteration, caption)
        if self._sender and index == SHOWN_ENV:
            self._showing = True
            self._sender.offer(index)

    def stepped(self) -> None:
        """Every env that is in play has taken a step."""
        heartbeat.beat()
        for index in list(self._recorder.active):
            self._steps[index] += 1
            if self._envs.can_render_step(index):
                self._recorder.capture(index)
        if self._sender and self._showing:
            self._sender.offer(SHOWN_ENV)

    def cap(self, returns: Any) -> None:
        """End the videos that have reached the step limit. `returns` has each env's return so far."""
        for index in list(self._recorder.active):
            if self._steps[index] >= self._max_steps:
                self._recorder.end(index, float(returns[index]))

    def ended(self, index: int, episode: Episode) -> Episode:
        self._recorder.end(index, episode.total_return, self._game(episode) if index in self._recorder.active else {})
        self._showing &= index != SHOWN_ENV
        metrics = self.hooks.ended(index) if self.hooks else {}
        return replace(episode, metrics=metrics | self._measure(index, episode)) if self._measure else episode

    def _game(self, episode: Episode) -> dict[str, str]:
        for name in self._opponents:
            if outcome := episode.outcome(name, self._opponents):
                return {"opponent": episode.snapshot or name, "outcome": outcome}
        return {}
