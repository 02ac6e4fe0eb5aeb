"""When evaluation rounds run during training. Every result has a score, which names the weights that earned it."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from ray_rl.config.settings import Settings
from ray_rl.core import EvaluationResult, Weights
from ray_rl.core.scores import joined_rounds
from ray_rl.env_runners.evaluation.contestant import Contestant
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.learners.state import acting_weights
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.rllib.metrics_logger import MetricsLogger
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.evaluation.baselines import Baselines, PlayedBaseline, blank_baselines, with_leads
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.results import add_limits, evaluation_result, warn_of_missing_costs

logger = logging.getLogger(__name__)


class _Running(NamedTuple):
    round: EvaluationRound
    snapshot: Checkpoint  # has the weights that are playing
    baselines: dict[str, PlayedBaseline]
    is_usual: bool  # it is as long as the run's own rounds


class EvaluationSchedule:
    """Runs one round at a time. `on_score` gets the weights, their result, and whether the round had the usual length.

    Training never waits for the cluster to have room for lost runners. Scores are stale until a round has ended again.
    """

    def __init__(
        self,
        runners: EnvRunnerClient,
        settings: Settings,
        *,
        on_start: Callable[[], None],
        on_score: Callable[[Checkpoint, EvaluationResult, bool], None],
        baselines: Sequence[Contestant] = (),
    ) -> None:
        self.runners = runners
        self.interval = settings.evaluation_interval  # iterations between rounds. Without one, they run on request
        self._settings = settings
        self._duration = settings.evaluation_duration
        self._in_steps = settings.evaluation_duration_unit == "timesteps"
        self._parallel = settings.evaluation_parallel_to_training
        self._on_start = on_start
        self._on_score = on_score
        self._contestants = baselines
        self._baselines = Baselines(runners, baselines)
        self._running: _Running | None = None
        self._latest: EvaluationResult | None = None
        self._new: list[EvaluationResult] = []  # scheduled rounds that no earlier iteration's result has
        self._reported = 0  # how many of those this iteration's result has
        self._due = False
        self._stale = False
        self._metrics = MetricsLogger()  # what the runners' callbacks log

    def after_iteration(self, snapshot: Checkpoint) -> EvaluationResult:
        """The latest score. A round that falls due while another runs starts when that ends, with newer weights."""
        assert self.interval
        del self._new[: self._reported]
        self._reported = 0
        if self._latest is None or snapshot.iteration % self.interval == 0:
            self._due = True
        self._advance(EvaluationRound.poll)
        if self._due and not (self._running or self.runners.pool.lacks_room()):
            self._due = False  # even if it fails
            self._running = self._start(snapshot, wait_for_room=False)
            self._due = self._running is None
        if self._latest is None or not self._parallel:
            self.wait()
        return self._report()

    def last(self) -> EvaluationResult:
        """What `after_iteration` returned, brought up to date for a run's last result once no round is running."""
        self.wait()
        return self._report()

    def now(self, snapshot: Checkpoint, episodes: int | None = None) -> EvaluationResult:
        """Run an extra round, and wait for it. `episodes` takes the place of the run's duration."""
        self.wait(wait_for_room=True)
        running = self._start(snapshot, episodes, wait_for_room=True)
        assert running
        return self._finish(running)

    def wait(self, *, wait_for_room: bool = False) -> None:
        """Wait for the running round. Without `wait_for_room`, not while the cluster has no room for its runners."""
        self._advance(partial(EvaluationRound.wait, wait_for_room=wait_for_room))

    def _report(self) -> EvaluationResult:
        if (self._running or self._due) and self.runners.pool.lacks_room():
            self._put_off()
        self._reported = len(self._new)
        if self._latest is None:
            return blank_round(self.runners.spec, self._settings, self._contestants) | {"stale": True}
        report = joined_rounds(self._latest, self._new)
        if self._stale and not self._new:
            report["stale"] = True
        return report

    def _put_off(self) -> None:
        """Drop any round that has begun, so that the newest weights play when there are runners again."""
        self._running = None
        self._due = True
        if not self._stale:
            self._stale = True
            logger.warning(
                "Training goes on without evaluation, whose scores are stale until a node has %s free.",
                self.runners.pool.spec.needs_in_words,
            )

    def _advance(self, is_over: Callable[[EvaluationRound], bool]) -> None:
        running = self._running
        self._running = None  # so that a round that fails, or is interrupted, is dropped
        if running and is_over(running.round):
            self._new.append(self._finish(running))
        else:
            self._running = running

    def _start(self, snapshot: Checkpoint, episodes: int | None = None, *, wait_for_room: bool) -> _Running | None:
        self._on_start()
        weights = weights_of(snapshot)
        duration = episodes or self._duration
        in_steps = self._in_steps and not episodes
        baselines = self._baselines.played(weights, duration, in_steps=in_steps, wait_for_room=wait_for_room)
        if baselines is None:
            return None
        scenarios = self.runners.spec.scenarios
        started = EvaluationRound(self.runners, weights, scenarios, duration, in_steps=in_steps, metrics=self._metrics)
        is_usual = duration == self._duration and in_steps == self._in_steps
        return _Running(started, snapshot, baselines, is_usual)

    def _finish(self, running: _Running) -> EvaluationResult:
        played = running.round
        result = played.result()
        add_limits(result["env_runners"], self._settings)
        warn_of_missing_costs(played.episodes(), self._settings)
        if running.baselines:
            spec = self.runners.spec
            result["baselines"] = with_leads(running.baselines, spec, played.episodes(), paired=played.paired)
        self._on_score(running.snapshot, result, running.is_usual)  # it may add to the result
        self._latest = deepcopy(result)
        if self._stale:
            self._stale = False
            logger.info("Evaluation is back, with the weights of iteration %d.", played.iteration)
        return result


def blank_round(spec: EnvRunnerSpec, settings: Settings, baselines: Sequence[Contestant]) -> EvaluationResult:
    """With the keys of a round's result, and NaN for whatever is measured."""
    result = evaluation_result([], spec.policies, 0, [], spec.opponents, spec.info_metrics)
    add_limits(result["env_runners"], settings)
    if baselines:
        result["baselines"] = blank_baselines(spec, baselines)
    return result


def weights_of(snapshot: Checkpoint) -> dict[str, Weights]:
    return {name: acting_weights(state, snapshot.iteration) for name, state in snapshot.policies.items()}
