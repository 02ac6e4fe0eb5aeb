"""When evaluation rounds run during training. Every result has a score, which names the weights that earned it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial

from ray_rl.core import EvaluationResult, VideoResult, Weights
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.workers.env_runners import EnvRunnerClient


@dataclass
class EvaluationSchedule:
    """Runs one round at a time."""

    runners: EnvRunnerClient
    interval: int | None  # iterations between rounds. Without one, they run only on request
    episodes: int
    parallel: bool  # training goes on while a round runs
    on_score: Callable[[Checkpoint, EvaluationResult], None]  # gets each result, with the weights that earned it
    _running: tuple[EvaluationRound, Checkpoint] | None = None
    _latest: EvaluationResult | None = None
    _unreported: list[VideoResult] = field(default_factory=list)
    _due: bool = False

    def after_iteration(self, snapshot: Checkpoint) -> EvaluationResult:
        """The latest score. A round that falls due while another runs starts when that ends, with newer weights."""
        assert self.interval
        self._due |= self._latest is None or snapshot.iteration % self.interval == 0
        self._advance(EvaluationRound.poll)
        if self._due and not self._running:
            self._due = False
            self._running = EvaluationRound(self.runners, weights_of(snapshot), self.episodes), snapshot
        if self._latest is None or not self.parallel:
            self.wait(wait_for_room=self._latest is None)
        return self.latest()

    def now(self, snapshot: Checkpoint) -> EvaluationResult:
        """Run an extra round, and wait for it."""
        self.wait(wait_for_room=True)
        return self._finish(EvaluationRound(self.runners, weights_of(snapshot), self.episodes), snapshot)

    def wait(self, *, wait_for_room: bool = False) -> None:
        """Wait for the running round. Without `wait_for_room`, not while the cluster has no room for its runners."""
        self._advance(partial(EvaluationRound.wait, wait_for_room=wait_for_room))

    def latest(self) -> EvaluationResult:
        """The latest score, with the videos that no result has listed yet."""
        assert self._latest is not None
        latest = deepcopy(self._latest)
        latest["videos"], self._unreported = self._unreported, []
        return latest

    def _advance(self, is_over: Callable[[EvaluationRound], bool]) -> None:
        running, self._running = self._running, None  # so that a round that fails, or is interrupted, is dropped
        if running and is_over(running[0]):
            self._unreported += self._finish(*running)["videos"]
        else:
            self._running = running

    def _finish(self, running: EvaluationRound, snapshot: Checkpoint) -> EvaluationResult:
        result = running.result()
        self._latest = deepcopy(result)
        self.on_score(snapshot, result)
        return result


def weights_of(snapshot: Checkpoint) -> dict[str, Weights]:
    return {name: Weights.acting(state.arrays, snapshot.iteration) for name, state in snapshot.policies.items()}
