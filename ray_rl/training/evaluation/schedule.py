"""When rounds run during training. Every result has a score, and every score names the weights that earned it."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from ray_rl.config.settings import Settings
from ray_rl.core.weights import Weights
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.evaluation.round import Round
from ray_rl.training.results import Result
from ray_rl.training.workers.env_runners import EnvRunnerGroup


class EvaluationSchedule:
    """One round runs at a time. `on_score` gets each result with the checkpoint that was evaluated."""

    def __init__(
        self, settings: Settings, runners: EnvRunnerGroup, on_score: Callable[[Checkpoint, Result], None]
    ) -> None:
        self._settings, self._runners, self._on_score = settings, runners, on_score
        self._running: tuple[Round, Checkpoint] | None = None
        self._latest: Result | None = None
        self._unreported: list[dict[str, Any]] = []  # videos
        self._due = False

    def after_iteration(self, checkpoint: Checkpoint) -> None:
        """A round that falls due while another runs starts when that one ends, with the weights of that time."""
        assert self._settings.evaluation_interval
        self._due |= self._latest is None or checkpoint.iteration % self._settings.evaluation_interval == 0
        if self._running and self._advance(Round.poll):
            self.wait()
        if self._due and not self._running:
            self._due = False
            self._start(checkpoint)
        if self._latest is None or not self._settings.evaluation_parallel_to_training:
            self.wait(wait_for_room=self._latest is None)

    def now(self, checkpoint: Checkpoint) -> Result:
        """An extra round, waited for."""
        self.wait(wait_for_room=True)
        self._start(checkpoint)
        return self._finish()

    def wait(self, *, wait_for_room: bool = False) -> None:
        """For the round that is running. While the cluster has no room for its runners, only the `wait_for_room` do."""
        if self._running and self._advance(partial(Round.wait, wait_for_room=wait_for_room)):
            self._unreported += self._finish()["videos"]

    def report(self) -> Result:
        """The latest score, with the videos that no result has had yet."""
        assert self._latest is not None
        videos, self._unreported = self._unreported, []
        return deepcopy(self._latest) | {"videos": videos}

    def _start(self, checkpoint: Checkpoint) -> None:
        self._running = Round(self._runners, weights_of(checkpoint), self._settings.evaluation_duration), checkpoint

    def _advance(self, step: Callable[[Round], bool]) -> bool:
        """A round that fails, or is interrupted, is dropped."""
        assert self._running
        running, self._running = self._running, None
        over = step(running[0])
        self._running = running
        return over

    def _finish(self) -> Result:
        assert self._running
        (running, checkpoint), self._running = self._running, None
        result = running.result()
        self._latest = deepcopy(result)
        self._on_score(checkpoint, result)
        return result


def weights_of(checkpoint: Checkpoint) -> dict[str, Weights]:
    return {name: Weights.acting(state.arrays, checkpoint.iteration) for name, state in checkpoint.policies.items()}
