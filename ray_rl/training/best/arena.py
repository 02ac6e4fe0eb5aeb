"""Where a run's checkpoints play for the place of `best`, and what that may cost."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from ray_rl.cluster.placement import Placement, Reservation
from ray_rl.cluster.pool import RetryLimits
from ray_rl.core import Episode, Weights
from ray_rl.core.scenario import Scenario
from ray_rl.core.seeds import SeedStream, generator
from ray_rl.env_runners.env_changes import EnvCall
from ray_rl.env_runners.evaluation.scenarios import Purpose, Scenarios
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient, env_runner_factory
from ray_rl.pipeline.iteration import Progress
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.evaluation.schedule import weights_of
from ray_rl.training.plan import Plan
from ray_rl.training.resources import RunResources
from ray_rl.training.results import warn_of_missing_costs
from ray_rl.training.score import EpisodeScore
from ray_rl.video.download import VideoDownloader
from ray_rl.video.window import Screen

logger = logging.getLogger(__name__)

_LONG_S = 20.0  # a contest that may take this long is announced, and is worth starting several actors for
_MOST_ACTORS = 8
_HEADROOM = 2  # an episode has room to be this many times as long as the longest so far


@dataclass
class Allowance:
    steps: float
    seconds: float
    step_s: float  # what an env step is expected to take, until some have been timed
    start_s: float = 60.0  # for actors to start, besides
    least_step_s: float = 0.0  # concurrent envs seem quicker side by side than one long episode would be
    spent_steps: int = 0
    spent_s: float = 0.0

    def left(self, share: float = 1.0) -> float:
        """The env steps that can still be taken within this share of both limits."""
        step_s = self.spent_s / self.spent_steps if self.spent_steps else self.step_s
        step_s = max(step_s, self.least_step_s)
        in_time = (share * self.seconds - self.spent_s) / step_s if step_s else math.inf
        return min(share * self.steps - self.spent_steps, in_time)


class Unaffordable(Exception):
    """The allowance ended before the episodes did."""


@dataclass(frozen=True)
class _LaterScenarios(Scenarios):
    first: int = 0

    def __getitem__(self, number: int) -> Scenario:
        return super().__getitem__(self.first + number)


def _fresh_scenarios(own: Scenarios, iteration: int) -> _LaterScenarios:
    """Listed options take turns in a shuffled order, so that a few episodes are a fair sample of them."""
    order = generator(own.seed, SeedStream.EVALUATION_ENVS, iteration).permutation(len(own.listed))
    return _LaterScenarios(own.seed, tuple(own.listed[number] for number in order), Purpose.CONFIRMING, iteration)


class Arena:
    """Evaluation's envs, in runners of their own that call no callback and record nothing. They start on first use.

    Every candidate meets the frozen policies of the `final` checkpoint.
    On Ray the runners are actors, so that an env that hangs or crashes costs no more than it does in training.
    """

    def __init__(
        self,
        plan: Plan,
        final: Checkpoint,
        allowance: Allowance,
        env_calls: Sequence[EnvCall],
        reservation: Reservation,
    ) -> None:
        spec = replace(plan.evaluation, callbacks=None, record_env=None, render_env=False)
        self._plan = plan
        self._spec = spec
        self._final = final
        self._env_calls = env_calls
        self._reservation = reservation
        self._closing = ExitStack()
        self._runners: EnvRunnerClient | None = None
        self._scenarios = _fresh_scenarios(spec.scenarios, final.iteration)
        self.was_used = False
        self.has_seen_the_score = False
        self.allowance = allowance
        self.score = EpisodeScore(plan, spec)
        self.limits = plan.settings.cost_limits
        self._longest = spec.max_episode_steps
        self.expected_length = min(_expected_length(plan, final), self._longest)
        self._longest_seen = self.expected_length
        # Scenarios are played in multiples of `group`, and each takes `games` episodes. In self-play, a round gives the
        # seats their turns, or plays a listed scenario in all of them.
        self.group = spec.num_envs if spec.in_lockstep else 1
        self.games = len(spec.opponents) if spec.seats else 1
        if spec.seats and spec.scenarios.listed:
            self.games *= len(spec.seats)
        elif spec.seats:
            self.group = len(spec.seats)

    def play(self, candidate: Checkpoint, first: int, count: int, share: float = 1.0) -> tuple[list[Episode], float]:
        """The episodes of `count` scenarios from the `first` on, and the env steps that one of them took on average.

        It keeps within this `share` of the allowance, so only as many are played at once as could all be long.
        """
        own = weights_of(candidate)
        weights = weights_of(self._final) | {name: own[name] for name in self._plan.training.trained}
        episodes: list[Episode] = []
        played = 0
        while played < count:
            room = min(_HEADROOM * self._longest_seen, self._longest)
            groups = math.floor(self.allowance.left(share) / (self.group * self.games * room))
            at_once = min(max(groups, 1) * self.group, count - played)
            episodes += self._whole_episodes(weights, first + played, at_once, share)
            played += at_once
        warn_of_missing_costs(episodes, self._plan.settings)
        self.has_seen_the_score = self.has_seen_the_score or self.score.is_given_in(episodes)
        return episodes, self._steps_of(episodes) / count

    def close(self) -> None:
        self._closing.close()

    def _whole_episodes(self, weights: dict[str, Weights], first: int, count: int, share: float) -> list[Episode]:
        """A group of scenarios in which the allowance has cut an episode short is played again by itself."""
        allowance = self.allowance
        max_steps = min(self._longest, math.floor(allowance.left(share) / (count * self.games)))
        if max_steps < 1:
            raise Unaffordable
        runners = self._runners or self._start()
        scenarios = replace(self._scenarios, first=first if self._scenarios.listed else first * self.games)
        began = time.perf_counter()
        episodes = EvaluationRound(runners, weights, scenarios, count, max_steps=max_steps).episodes()
        allowance.spent_s += time.perf_counter() - began
        allowance.spent_steps += self._steps_of(episodes)
        self._longest_seen = max(self._longest_seen, *(episode.length for episode in episodes))

        whole = []
        for number in range(0, count, self.group):
            group = episodes[number * self.games : (number + self.group) * self.games]
            if max_steps < self._longest and any(episode.capped for episode in group):
                if count == self.group:
                    raise Unaffordable
                group = self._whole_episodes(weights, first + number, self.group, share)
            whole += group
        return whole

    def _steps_of(self, episodes: list[Episode]) -> int:
        """A vector env steps all its members until the last has ended."""
        lengths = [episode.length for episode in episodes]
        if not self._spec.in_lockstep:
            return sum(lengths)
        starts = range(0, len(lengths), self.group)
        return sum(self.group * max(lengths[start : start + self.group]) for start in starts)

    def _start(self) -> EnvRunnerClient:
        settings = self._plan.settings
        most = settings.evaluation_num_env_runners if settings.evaluation_interval else settings.num_env_runners
        is_sole = self._spec.env.once
        if is_sole:
            most = 0
        self.was_used = True
        is_long = self.allowance.seconds >= _LONG_S
        if is_long:
            logger.info("Playing to choose the best checkpoint, for up to %.0f s.", self.allowance.seconds)
        count = min(most, _MOST_ACTORS if is_long and not settings.local_mode else 1)
        pool = replace(RunResources.of(settings).evaluation_runners, name="confirmation runner", count=count, cpus=0)
        limits = RetryLimits(self.allowance.start_s, settings.num_consecutive_failures_tolerance)
        placement = Placement(limits, self._reservation, local=settings.local_mode)
        screen = Screen(present=False)
        iteration = self._final.iteration
        # An env may name its files by its `worker_index`, so these must not have that of one of the run's own.
        offset = 1 + max(settings.num_env_runners, settings.evaluation_num_env_runners)
        calls = [call.for_workers_from(offset) for call in self._env_calls if not is_sole]  # that has had them
        factory = env_runner_factory(
            self._spec, pool, iteration, placement, screen, self._closing, calls, index_offset=offset
        )
        started = placement.start([(pool, factory)])[pool.name]
        self._closing.callback(started.close)
        self._runners = EnvRunnerClient(started, self._spec, VideoDownloader(Path()))
        return self._runners


def _expected_length(plan: Plan, final: Checkpoint) -> float:
    """That of training's latest episodes, or the run's steps for each, which also count long ones that have not ended.

    An env that has ended none is taken to be endless.
    """
    if not plan.pipeline.source.steps_envs:
        return 1.0
    progress = Progress.from_json(final.progress)
    if not progress.recent:
        return math.inf
    return max(fmean(episode.length for episode in progress.recent), progress.env_steps / progress.episodes)


def needs_room(plan: Plan) -> bool:
    """Whether an arena has to wait until the run's own envs are closed.

    A run with a single env may have no second, as with a robot or a simulator's port. And its runners hold their GPUs
    and custom resources. An env that is known to exist only once is shared.
    """
    if plan.evaluation.env.once:
        return False
    pool = RunResources.of(plan.settings).evaluation_runners
    training = plan.training
    is_single = plan.settings.num_env_runners <= 1 and (training.num_envs == 1 or training.in_lockstep)
    return bool(pool.gpus or pool.resources) or (is_single and plan.pipeline.source.steps_envs)
