"""One round of evaluation: a set number of episodes, or of steps, with one version of the weights."""

import logging
import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from ray_rl.cluster.pool import Call
from ray_rl.core import Episode, EvaluationResult, VideoResult, Weights
from ray_rl.core.errors import WorkerLost
from ray_rl.env_runners.evaluation.selection import Selection
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.pipeline.iteration import Iteration
from ray_rl.rllib.metrics_logger import MetricsLogger
from ray_rl.training.results import evaluation_result
from ray_rl.video.download import Download
from ray_rl.video.recorder import Recordings

logger = logging.getLogger(__name__)

_GROWTH = 8  # a round that counts steps adds at most this many episodes at once for each that it has played
_TRIES = 2  # at filming a runner's worst or best episodes


@dataclass(frozen=True)
class _Share:
    """Episodes, by number, for one runner to play in one call."""

    numbers: tuple[int, ...]
    recorded: tuple[int, ...]
    ranked: int = 0  # the tries that are left at filming its worst or best episodes

    def after_a_crash(self) -> list["_Share"]:
        """The renderer may have crashed, so each recorded episode is retried alone, and then without its video."""
        if self.ranked:
            return [replace(self, ranked=self.ranked - 1)]
        if len(self.recorded) <= 1:
            return [replace(self, recorded=())]
        rest = tuple(number for number in self.numbers if number not in self.recorded)
        shares = [_Share(rest, ())] if rest else []
        return shares + [_Share((number,), (number,)) for number in self.recorded]


class _Playing(NamedTuple):
    share: _Share
    ping: Call  # its answer shows that the runner lived to begin the share
    call: Call


class EvaluationRound:
    """A round starts when it is made. Episodes are assigned in advance, and those of a lost runner are played again,
    so that exactly `duration` count. With `in_steps`, more are added until they have that many steps in all.
    """

    def __init__(
        self,
        runners: EnvRunnerClient,
        weights: dict[str, Weights],
        duration: int,
        metrics: MetricsLogger,
        *,
        in_steps: bool,
    ) -> None:
        self._runners = runners
        self._weights = weights
        self._steps = duration if in_steps else 0
        self._metrics = metrics
        self.iteration = next(iter(weights.values())).iteration
        self._selection = runners.spec.selection if runners.spec.record_env else Selection((), 0)
        # The first so many episodes are recorded.
        self._videos = self._selection.count if "first" in self._selection.kinds else 0
        self._candidates: dict[int, Download] = {}  # by episode: the worst and the best so far
        self._saved: dict[int, VideoResult | None] = {}
        if seats := len(runners.spec.seats):  # self-play has that many against each opponent, and every seat equally
            duration = math.ceil(duration / seats) * seats * len(runners.spec.opponents)
            self._videos *= len(runners.spec.opponents)
        self._waiting: deque[_Share] = deque()
        self._queue(0, max(runners.pool.size, self._videos) if in_steps else duration)
        self._playing: dict[int, _Playing] = {}  # by runner
        self._episodes: dict[int, Episode] = {}
        self._received = Iteration()
        self._assign(runners.pool.available())

    def poll(self) -> bool:
        """Collect what has been played, without waiting. Returns whether the round is over."""
        finished = [runner for runner, playing in self._playing.items() if playing.call.done()]
        for runner in finished:
            self._collect(runner)
        if self._steps and not (self._waiting or self._playing):
            played = len(self._episodes)
            steps = sum(episode.length for episode in self._episodes.values())
            if steps < self._steps:  # a few short episodes must not lead to a great many long ones
                expected = math.ceil((self._steps - steps) * played / steps)
                self._queue(played, min(expected, _GROWTH * played))
        self._assign(self._runners.pool.available())
        return not (self._waiting or self._playing)

    def wait(self, *, wait_for_room: bool = True) -> bool:
        """Wait for the round to end. Without `wait_for_room`, return False if the cluster has no room for a runner."""
        pool = self._runners.pool
        while not self.poll():
            if self._playing:
                pool.first_ready([playing.call for playing in self._playing.values()])
            elif not pool.wait_for_any(wait_for_room=wait_for_room):
                return False
        return True

    def result(self) -> EvaluationResult:
        self.wait()
        episodes = [episode for _, episode in sorted(self._episodes.items())]
        spec = self._runners.spec
        if capped := sum(episode.capped for episode in episodes):
            logger.warning(
                "%d of %d evaluation episodes were ended at %d steps (evaluation_max_episode_steps), so their returns "
                "count only those. If the env ends its episodes later, raise that setting.",
                capped,
                len(episodes),
                spec.max_episode_steps,
            )
        videos = self._chosen_videos()
        result = evaluation_result(episodes, spec.policies, self.iteration, videos, spec.opponents)
        self._metrics.report(result["env_runners"], self._received.logged)
        return result

    def _chosen_videos(self) -> list[VideoResult]:
        """Save the candidates that are left, and list each video once for each reason that it was chosen for."""
        for number, download in self._candidates.items():
            self._saved[number] = self._runners.downloader.save(download)
        self._candidates = {}
        chosen = {"first": range(self._videos), **self._selection.chosen(self._episodes)}
        videos: list[VideoResult] = []
        for kind in self._selection.kinds:
            for number in chosen[kind]:
                if video := self._saved.get(number):
                    videos.append(video | {"selected": kind})
        return videos

    def _queue(self, start: int, count: int) -> None:
        """Deal `count` episodes, numbered from `start`, into a share for each runner."""
        size = self._runners.pool.size
        tries = _TRIES if self._selection.ranks else 0
        for first in range(min(size, count)):
            numbers = tuple(range(start + first, start + count, size))
            recorded = tuple(number for number in numbers if number < self._videos)
            self._waiting.append(_Share(numbers, recorded, tries))

    def _assign(self, runners: list[int]) -> None:
        pool = self._runners.pool
        for runner in runners:
            if self._waiting and runner not in self._playing:
                share = self._waiting[0]
                ping = pool.call(runner, "ping")
                call = pool.call(runner, "evaluate", share.numbers, share.recorded, self._weights, bool(share.ranked))
                self._playing[runner] = _Playing(share, ping, call)
                self._waiting.popleft()

    def _collect(self, runner: int) -> None:
        share, ping, call = self._playing.pop(runner)
        began = False
        try:
            ping.result()
            began = True
            rollout = call.result()
        except WorkerLost:
            again = share.after_a_crash() if began else [share]
            if len(share.recorded) > sum(len(each.recorded) for each in again):
                logger.warning("Evaluation episode %d will be played again without its video.", share.recorded[0])
            if share.ranked and not again[0].ranked:
                logger.warning("A runner keeps failing, so none of its episodes will be filmed as the worst or best.")
            self._waiting.extendleft(reversed(again))
            return
        self._episodes |= zip(share.numbers, rollout.episodes, strict=True)
        self._runners.receive(runner, replace(rollout, recordings=Recordings()), self._received)
        chosen = self._selection.numbers(self._episodes) if self._selection.ranks else set()
        for beaten in self._candidates.keys() - chosen:
            self._candidates.pop(beaten).folder.cleanup()
        for download in self._runners.fetch(runner, rollout.recordings, {*chosen, *share.recorded}):
            if download.clip.number < self._videos:
                self._saved[download.clip.number] = self._runners.downloader.save(download)
            else:
                self._candidates[download.clip.number] = download
