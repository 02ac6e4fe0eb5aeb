"""When evaluation rounds run during training. Every result has a score, which names the weights that earned it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

from ray_rl.core import EvaluationResult, Weights
from ray_rl.learners.state import acting_weights
from ray_rl.rllib.metrics_logger import MetricsLogger
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.workers.env_runners import EnvRunnerClient


@dataclass
class EvaluationSchedule:
    """Runs one round at a time."""

    runners: EnvRunnerClient
    interval: int | None  # iterations between rounds. Without one, they run only on request
    duration: int
    in_steps: bool  # otherwise the duration is in episodes
    parallel: bool  # training goes on while a round runs
    on_start: Callable[[], None]
    on_score: Callable[[Checkpoint, EvaluationResult], None]  # gets each result, with the weights that earned it
    _running: tuple[EvaluationRound, Checkpoint] | None = None
    _latest: EvaluationResult | None = None
    _new: list[EvaluationResult] = field(default_factory=list)  # scheduled rounds that no earlier result has
    _reported: int = 0  # how many of those a result has
    _due: bool = False
    _metrics: MetricsLogger = field(default_factory=MetricsLogger)  # what the runners' callbacks log

    def after_iteration(self, snapshot: Checkpoint) -> EvaluationResult:
        """The latest score. A round that falls due while another runs starts when that ends, with newer weights."""
        assert self.interval
        self._new, self._reported = self._new[self._reported :], 0
        self._due |= self._latest is None or snapshot.iteration % self.interval == 0
        self._advance(EvaluationRound.poll)
        if self._due and not self._running:
            self._due = False
            self._running = self._start(snapshot), snapshot
        if self._latest is None or not self.parallel:
            self.wait(wait_for_room=self._latest is None)
        return self._report()

    def last(self) -> EvaluationResult:
        """What `after_iteration` returned, brought up to date for a run's last result once no round is running."""
        self.wait()
        return self._report()

    def now(self, snapshot: Checkpoint) -> EvaluationResult:
        """Run an extra round, and wait for it."""
        self.wait(wait_for_room=True)
        return self._finish(self._start(snapshot), snapshot)

    def wait(self, *, wait_for_room: bool = False) -> None:
        """Wait for the running round. Without `wait_for_room`, not while the cluster has no room for its runners."""
        self._advance(partial(EvaluationRound.wait, wait_for_room=wait_for_room))

    def _report(self) -> EvaluationResult:
        """The latest score, with the videos of all the new rounds, and the scores of those that it has overtaken."""
        assert self._latest is not None
        result, new, self._reported = deepcopy(self._latest), deepcopy(self._new), len(self._new)
        result["videos"] = [video for each in new for video in each["videos"]]
        if earlier := [each for each in new if each["weights_iteration"] != result["weights_iteration"]]:
            result["earlier_rounds"] = [each | {"videos": []} for each in earlier]
        return result

    def _advance(self, is_over: Callable[[EvaluationRound], bool]) -> None:
        running, self._running = self._running, None  # so that a round that fails, or is interrupted, is dropped
        if running and is_over(running[0]):
            self._new.append(self._finish(*running))
        else:
            self._running = running

    def _start(self, snapshot: Checkpoint) -> EvaluationRound:
        self.on_start()
        return EvaluationRound(self.runners, weights_of(snapshot), self.duration, self._metrics, in_steps=self.in_steps)

    def _finish(self, running: EvaluationRound, snapshot: Checkpoint) -> EvaluationResult:
        result = running.result()
        self.on_score(snapshot, result)  # it may add to the result
        self._latest = deepcopy(result)
        return result


def weights_of(snapshot: Checkpoint) -> dict[str, Weights]:
    return {name: acting_weights(state, snapshot.iteration) for name, state in snapshot.policies.items()}
