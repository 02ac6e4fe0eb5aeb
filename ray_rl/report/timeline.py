"""Placing a run's results in time. A score or a video that comes late belongs at the weights that earned it."""

from collections import deque
from typing import NamedTuple

from ray_rl.core import EvaluationResult, Result, VideoResult
from ray_rl.core.scores import rounds_in, videos_by_weights

_REMEMBERED = 10_000  # iterations


class Moment(NamedTuple):
    """The end of an iteration."""

    iteration: int
    steps: int
    seconds: float


class Round(NamedTuple):
    """What one result has of one round of evaluation."""

    moment: Moment  # of the weights that played
    scores: EvaluationResult | None  # None if the result has only its videos
    is_new: bool  # whether no earlier result had these scores
    videos: list[VideoResult]


class Timeline:
    """Give it every result, in order."""

    def __init__(self) -> None:
        self._recent: deque[Moment] = deque(maxlen=_REMEMBERED)
        self._evaluated: int | None = None  # the iteration of the latest round's weights

    def add(self, result: Result) -> tuple[Moment, list[Round]]:
        """When the result's iteration ended, and the rounds of which it brings news, the oldest first."""
        now = Moment(result["training_iteration"], result["num_env_steps_sampled_lifetime"], result["time_total_s"])
        self._recent.append(now)
        evaluation = result.get("evaluation")
        return now, self._rounds(evaluation) if evaluation and not evaluation.get("stale") else []

    def when(self, iteration: int) -> Moment:
        """When this iteration ended. One that is before all that are remembered gets the earliest steps and time."""
        if not iteration:
            return Moment(0, 0, 0)
        earlier = (moment for moment in reversed(self._recent) if moment.iteration <= iteration)
        return next(earlier, self._recent[0])._replace(iteration=iteration)

    def _rounds(self, evaluation: EvaluationResult) -> list[Round]:
        videos = videos_by_weights(evaluation["videos"])
        scored = []
        for scores in rounds_in(evaluation):
            iteration = scores["weights_iteration"]
            is_new = iteration != self._evaluated  # until the next round ends, results repeat the last
            self._evaluated = iteration
            if is_new or iteration in videos:
                scored.append(Round(self.when(iteration), scores, is_new, videos.pop(iteration, [])))
        unscored = [Round(self.when(iteration), None, False, own) for iteration, own in videos.items()]
        return unscored + scored
