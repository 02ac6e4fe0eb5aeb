"""One round of evaluation: a set number of episodes, or of steps, with one version of the weights."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ray_rl.cluster.pool import Call
from ray_rl.core import Episode, EvaluationResult, VideoResult, Weights
from ray_rl.core.errors import WorkerLost
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.evaluation.contestant import Contestant, iteration_of
from ray_rl.env_runners.evaluation.evaluator import Share
from ray_rl.env_runners.evaluation.scenarios import Purpose, Scenarios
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

    Which episodes those are does not depend on the number of runners.
    """

    def __init__(
        self,
        runners: EnvRunnerClient,
        weights: dict[str, Weights],
        scenarios: Scenarios,
        duration: int,
        *,
        in_steps: bool = False,
        metrics: MetricsLogger | None = None,
        contestant: Contestant | None = None,
        videos: bool = True,
        only: Sequence[int] | None = None,
        max_steps: int | None = None,
    ) -> None:
        """`weights` are those of the pool's own policies. A `contestant` takes the places of those that are scored.

        `metrics` gets what the runners' callbacks log. With `only`, just those episodes are played, and each is filmed.
        `max_steps` takes the place of the pool's limit on an episode's length.
        """
        spec = runners.spec
        self._runners = runners
        self._contestant = contestant
        self._weights = weights
        if contestant:
            self._weights = {name: weights[name] for name in contestant.module_specs.keys() - contestant.weights.keys()}
        self._source = scenarios
        self._task = runners.task
        self._steps = duration if in_steps and only is None else 0
        self._max_steps = max_steps or spec.max_episode_steps
        self._metrics = metrics
        self.iteration = iteration_of(weights, contestant)

        self._selection = spec.selection if spec.record_env and videos else Selection((), 0)
        first_videos = self._selection.count if "first" in self._selection.kinds else 0
        self._recorded: Sequence[int] = range(first_videos * (len(spec.opponents) if spec.seats else 1))
        if only is not None and spec.record_env and videos:
            self._selection = Selection(("first",), len(only))
            self._recorded = only
        self._candidates: dict[int, Download] = {}  # by episode: the worst and the best so far
        self._saved: dict[int, VideoResult | None] = {}

        # A winner's confirmation uses neither the run's scenarios nor its warnings.
        self._watches_pairing = scenarios.purpose is not Purpose.CONFIRMING
        self._scenarios: dict[int, Scenario] = {}
        self._waiting: deque[_Share] = deque()
        self._playing: dict[int, _Playing] = {}  # by runner
        self._episodes: dict[int, Episode] = {}
        self._received = Iteration()
        if only is not None:
            self._queue(only)
        elif in_steps:
            self._queue(range(max(len(self._recorded), 1)))
        else:
            self._queue(range(self._episodes_for(duration)))
        self._assign(runners.pool.available())

    @property
    def paired(self) -> bool:
        """Whether a scenario has been the same episode for all who have played in this pool so far."""
        return self._runners.pairing.holds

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
                self._queue(range(played, played + min(expected, _GROWTH * played)))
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

    def episodes(self) -> list[Episode]:
        """In the order of their numbers, once the round has ended."""
        self.wait()
        return [episode for _, episode in sorted(self._episodes.items())]

    def scenarios(self) -> list[Scenario]:
        """That of each of the `episodes`."""
        self.wait()
        return [scenario for _, scenario in sorted(self._scenarios.items())]

    def videos(self) -> dict[int, VideoResult]:
        """By the episode's number."""
        self.wait()
        for number, download in self._candidates.items():
            self._saved[number] = self._runners.downloader.save(download)
        self._candidates = {}
        return {number: video for number, video in self._saved.items() if video}

    def result(self) -> EvaluationResult:
        episodes = self.episodes()
        spec = self._runners.spec
        if capped := sum(episode.capped for episode in episodes):
            logger.warning(
                "%d of %d evaluation episodes%s were ended at %d steps (evaluation_max_episode_steps), so their "
                "returns count only those. If the env ends its episodes later, raise that setting.",
                capped,
                len(episodes),
                f" of {self._contestant.name!r}" if self._contestant else "",
                self._max_steps,
            )
        policies = (self._contestant or spec).policies
        videos = self._chosen_videos()
        result = evaluation_result(
            episodes, policies, self.iteration, videos, spec.opponents, info_keys=spec.info_metrics
        )
        if self._metrics is not None:
            self._metrics.report(result["env_runners"], self._received.logged)
        return result

    def _chosen_videos(self) -> list[VideoResult]:
        """Each video once for each reason that it was chosen for."""
        saved = self.videos()
        chosen = {"first": self._recorded, **self._selection.chosen(self._episodes)}
        videos: list[VideoResult] = []
        for kind in self._selection.kinds:
            for number in chosen[kind]:
                if number in saved:
                    videos.append(saved[number] | {"selected": kind})
        return videos

    def _episodes_for(self, duration: int) -> int:
        """Self-play has `duration` games against each opponent, in every seat equally often. It plays each scenario of
        the user's in every seat.
        """
        spec = self._runners.spec
        if not spec.seats:
            return duration
        turns = duration if self._source.listed else math.ceil(duration / len(spec.seats))
        return turns * len(spec.seats) * len(spec.opponents)

    def _scenario(self, number: int) -> Scenario:
        spec = self._runners.spec
        if spec.seats and self._source.listed:
            number //= len(spec.seats) * len(spec.opponents)
        return self._source[number]

    def _queue(self, numbers: Sequence[int]) -> None:
        """Deal these episodes into a share for each runner. A vector env is dealt one for each member at a time."""
        spec = self._runners.spec
        self._scenarios |= {number: self._scenario(number) for number in numbers}
        at_a_time = spec.num_envs if spec.in_lockstep else 1
        dealt = defaultdict(list)
        for place, number in enumerate(numbers):
            dealt[place // at_a_time % self._runners.pool.size].append(number)
        tries = _TRIES if self._selection.ranks else 0
        for own in dealt.values():
            recorded = tuple(number for number in own if number in self._recorded)
            self._waiting.append(_Share(tuple(own), recorded, tries))

    def _assign(self, runners: list[int]) -> None:
        pool = self._runners.pool
        for runner in runners:
            if self._waiting and runner not in self._playing:
                share = self._waiting[0]
                request = Share(
                    {number: self._scenarios[number] for number in share.numbers},
                    max_steps=self._max_steps,
                    recorded=share.recorded,
                    ranked=bool(share.ranked),
                    checked=self._watches_pairing and self._runners.pairing.needs_replay and 0 in share.numbers,
                )
                ping = pool.call(runner, "ping")
                call = pool.call(runner, "evaluate", request, self._weights, self._contestant)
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
        episodes = dict(zip(share.numbers, rollout.episodes, strict=True))
        self._episodes |= episodes
        pairing = self._runners.pairing
        pairing.note_envs(seeds_each=rollout.seeds_each, repeated=rollout.repeated)
        if self._watches_pairing:
            pairing.note_starts(self._task, self._scenarios, episodes)
        self._runners.receive(runner, replace(rollout, recordings=Recordings()), self._received)
        chosen = self._selection.numbers(self._episodes) if self._selection.ranks else set()
        for beaten in self._candidates.keys() - chosen:
            self._candidates.pop(beaten).folder.cleanup()
        for download in self._runners.fetch(runner, rollout.recordings, {*chosen, *share.recorded}):
            if download.clip.number in self._recorded:
                self._saved[download.clip.number] = self._runners.downloader.save(download)
            else:
                self._candidates[download.clip.number] = download
