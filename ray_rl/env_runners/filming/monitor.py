"""Passes the envs' progress on to the recorder, traces, the live window, callbacks and the actor's heartbeat."""

import logging
import math
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ray_rl.core import Episode, heartbeat
from ray_rl.core.errors import summary
from ray_rl.env_runners.computed_columns import ComputedSpec
from ray_rl.env_runners.filming.episode_log import ActionLog, Move
from ray_rl.env_runners.filming.trace import Trace
from ray_rl.env_runners.hooks import EpisodeHooks
from ray_rl.envs.protocol import Envs
from ray_rl.envs.turn import Agent, Ending
from ray_rl.modules.acting import BatchPolicy
from ray_rl.video.recorder import Recorder
from ray_rl.video.sender import FrameSender

SHOWN_ENV = 0  # the env that a live window shows
Measure = Callable[[int, Episode], dict[str, float]]  # the custom metrics of an env's episode, as it ends


class EpisodeMonitor:
    """A sampler reports every episode's start, steps and end. Only episodes that are recorded cost anything."""

    def __init__(
        self,
        *,
        envs: Envs,
        recorder: Recorder,
        sender: FrameSender | None,
        hooks: EpisodeHooks | None,
        measure: Measure | None,
        policies: Mapping[str, BatchPolicy],
        computed: ComputedSpec,
        label: str,
        max_video_steps: int,
        opponents: Sequence[str],
    ) -> None:
        self._envs = envs
        self._recorder = recorder
        self._sender = sender
        self._measure = measure
        self._policies = policies
        self._computed = computed  # the extra columns, of which traces show some
        self._label = label  # with which its videos' names begin
        self._max_steps = max_video_steps
        self._opponents = opponents
        self.hooks = hooks  # which a sampler also tells of each step's values
        self.weights_iteration = 0
        self._showing = False  # the live window's env is in an episode

        # These are by env.
        self._requested: dict[int, deque[tuple[int, str | None]]] = {}  # each video's number and caption
        self._steps: dict[int, int] = {}  # of the video so far
        self._traces: dict[int, Trace] = {}
        self._logs: dict[int, ActionLog] = {}
        self._coming: dict[int, ActionLog] = {}  # for the next episode
        self.followed: set[int] = set()  # those that a sampler calls `acted`, `paid` and `left` for

    @property
    def busy(self) -> bool:
        return bool(self._recorder.active) or any(self._requested.values())

    def warn(self, message: str) -> None:
        """Have the driver log this, once."""
        self._recorder.notify(logging.WARNING, message)

    def request_video(self, index: int, episode: int, caption: str | None = None) -> None:
        """Record the next episode that this env begins, under this number."""
        self._requested.setdefault(index, deque()).append((episode, caption))

    def withdraw_videos(self, index: int) -> None:
        """Forget the requests that this env has not begun."""
        self._requested.pop(index, None)

    def follow(self, logs: Mapping[int, ActionLog]) -> None:
        """Tell these logs of their envs' next episodes."""
        self._coming = dict(logs)

    def began(self, index: int) -> None:
        if self._requested.get(index):
            number, caption = self._requested[index].popleft()
            label = f"{self._label}_iteration{self.weights_iteration:06d}_episode{number}"
            self._steps[index] = 0
            self._traces[index] = Trace(self._policies, self._computed)
            self._recorder.begin(index, label, self.weights_iteration, caption, number)
        if index in self._coming:
            self._logs[index] = self._coming.pop(index)
        if index in self._logs or index in self._traces:
            self.followed.add(index)
        if self._sender and index == SHOWN_ENV:
            self._showing = True
            self._sender.offer(index)

    def acted(self, index: int, moves: Mapping[Agent, Move]) -> None:
        if index in self._logs:
            self._logs[index].acted(moves)
        self._trace(index, Trace.acted, moves)

    def paid(self, index: int, rewards: Mapping[Agent, float]) -> None:
        if index in self._logs:
            self._logs[index].paid(rewards)
        self._trace(index, Trace.paid, rewards)

    def left(self, index: int, endings: Mapping[Agent, Ending]) -> None:
        self._trace(index, Trace.left, endings)

    def before_new_weights(self) -> None:
        for index in list(self._traces):
            self._trace(index, Trace.flush)

    def stepped(self, only: Container[int] | None = None) -> None:
        """Every env that is in play has taken a step, or `only` these have."""
        heartbeat.beat()
        for index in list(self._recorder.active):
            if only is not None and index not in only:
                continue
            self._steps[index] += 1
            if self._envs.can_render_step(index):
                self._recorder.capture(index)
        if self._sender and self._showing and (only is None or SHOWN_ENV in only):
            self._sender.offer(SHOWN_ENV)

    def cap(self, returns: Any) -> None:
        """End the videos that have reached the step limit. `returns` has each env's return so far."""
        for index in list(self._recorder.active):
            if self._steps[index] >= self._max_steps:
                self._recorder.end(index, float(returns[index]), trace=self._finished_trace(index))

    def ended(self, index: int, episode: Episode) -> Episode:
        if index in self.followed:
            self.end_video(index, episode)
            self.abandon(index)
        if index == SHOWN_ENV:
            self._showing = False
        if not (self.hooks or self._measure):
            return episode
        metrics = self.hooks.ended(index) if self.hooks else {}
        if self._measure:
            metrics |= self._measure(index, episode)
        return replace(episode, metrics=metrics)

    def lost(self, index: int) -> None:
        """The env's episode will never end, so it is in no video and no result."""
        self.abandon(index)
        if index == SHOWN_ENV:
            self._showing = False

    def sampled(self) -> None:
        """A call to sample or evaluate is about to return."""
        if self.hooks:
            self.hooks.sampled()

    def end_video(self, index: int, episode: Episode) -> None:
        self._recorder.end(index, episode.total_return, self._game(episode), self._finished_trace(index))

    def abandon(self, index: int) -> None:
        """Stop following this env's episode, and drop any video of it that has not been ended."""
        self._recorder.drop(index)
        self._traces.pop(index, None)
        self._logs.pop(index, None)
        self.followed.discard(index)

    def _finished_trace(self, index: int) -> bytes | None:
        trace = self._trace(index, Trace.to_json, self._recorder.fps)
        self._traces.pop(index, None)
        return trace

    def _trace(self, index: int, method: Callable[..., Any], *arguments: Any) -> Any:
        """A failure costs only the trace."""
        if index not in self._recorder.active:
            self._traces.pop(index, None)
        if index not in self._traces:
            return None
        try:
            return method(self._traces[index], *arguments)
        except Exception as error:
            del self._traces[index]
            self.warn(f"A video has no trace, because making it failed with {summary(error)}")
            return None

    def _game(self, episode: Episode) -> dict[str, Any]:
        for name in self._opponents:
            if outcome := episode.outcome(name, self._opponents):
                return {"opponent": episode.snapshot or name, "outcome": outcome}
        returns = episode.agent_returns
        if len(returns) > 1 and math.isclose(sum(returns.values()), 0, abs_tol=1e-9):
            return {"winners": [agent for agent, own in returns.items() if own > 0]}
        return {}
