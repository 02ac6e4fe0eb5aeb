"""Which weights are kept as the `best` checkpoint while a run trains."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ray_rl.core import Episode, EvaluationResult, Result, signals
from ray_rl.core.costs import costs_in
from ray_rl.pipeline.iteration import Progress
from ray_rl.rllib.synonyms import Synonyms
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.run_folder import RunFolder
from ray_rl.storage.schemas import Measured, Score
from ray_rl.training.best.mean import Mean
from ray_rl.training.best.shortlist import shortlist
from ray_rl.training.best.stretches import Stretches
from ray_rl.training.plan import Plan
from ray_rl.training.score import EVALUATION, EpisodeScore, is_mean_of_episodes, result_score
from ray_rl.training.task import episodes_needed, evaluation_task, rests_on_episodes, training_task

logger = logging.getLogger(__name__)

_RUNNERS_UP = 4  # of each kind
_RUNNERS_UP_UNDER_LIMITS = 24  # both as long as they fit in
_RUNNERS_UP_BYTES = 128e6


class BestCheckpoint:
    """The leader has the highest score in the results, or has won a contest and not been overtaken since.

    Without `confirm_best`, it is always the best. With it, training's episodes may speak for other weights.
    Under limits, a score that keeps them is higher than any that does not, and of those the closest is the highest.
    """

    def __init__(self, plan: Plan, folder: RunFolder, start: Checkpoint) -> None:
        settings = plan.settings
        self._plan = plan
        self._folder = folder
        self._key = settings.checkpoint_score_attribute
        self._sign = -1 if settings.checkpoint_score_order == "min" else 1
        self._by_evaluation = self._key.startswith(EVALUATION) if self._key else bool(settings.evaluation_interval)
        self._synonyms = Synonyms({}, start.iteration, 0.0, multi_agent=plan.multi_agent)
        self._episodes_needed = episodes_needed(plan, Progress.from_json(start.progress))
        self._env_calls = start.progress["env_calls"]
        self._task_begins = start.iteration  # the first iteration whose steps all follow the latest change to the envs

        most = _RUNNERS_UP_UNDER_LIMITS if settings.cost_limits else _RUNNERS_UP
        self._kept = min(most, max(int(_RUNNERS_UP_BYTES // start.nbytes), 1)) if settings.confirm_best else 0
        self._training_score = EpisodeScore(plan, plan.training)
        self.stretches = Stretches(
            self._training_score,
            settings.cost_limits,
            episodes_needed(plan, Progress()),
            self._kept,
            lagged=plan.pipeline.schedule.is_an_iteration_behind,
        )
        plays_one_task = plan.pipeline.source.steps_envs and not settings.self_play
        self._has_stretches = settings.confirm_best and plays_one_task and is_mean_of_episodes(plan)
        self._by_stretches = self._has_stretches and not (self._key or self._by_evaluation)
        self._training_when_scored: Mean | None = None  # at the latest round or contest

        self.best = folder.read_best()
        self.winner = self.best if is_confirmed(self.best) else None  # of the latest contest
        self.runners_up: list[Checkpoint] = []  # the highest scores in the results, with the leader's
        self._leader = self.best if self.best and self.best.score else None
        self._is_stored = self._leader is not None  # so its task may be another
        self._settled = False  # whether the leader's score rests on enough episodes
        if self._leader:
            needed = episodes_needed(plan, Progress.from_json(self._leader.progress))
            self._settled = self.winner is not None or _counts(self._leader, _to_beat(self._leader)["metric"], needed)

    def after_iteration(self, snapshot: Checkpoint, result: Result, episodes: Sequence[Episode]) -> None:
        if self._by_stretches and self._is_stored:
            self._take_over_stored(snapshot)
        if self._has_stretches:
            if snapshot.iteration <= self._task_begins:
                self._forget_earlier_episodes()
            self.stretches.add(snapshot, episodes)
            self._training_when_scored = self._training_when_scored or self.stretches.newest
        if not (self._by_evaluation or self._by_stretches):
            self._offer(snapshot, result, "")

    def after_evaluation(self, snapshot: Checkpoint, evaluation: EvaluationResult) -> None:
        if self._by_evaluation:
            self._offer(snapshot, self._synonyms.added_to_round(evaluation), EVALUATION)
            self._training_when_scored = None
            self._keep(self._leader)
            self._folder.write_best()

    def update(self, newest: Checkpoint) -> None:
        """Have the folder's next write keep the weights that are best supported. The user may have set the newest."""
        self._notice_env_calls(newest)
        self.stretches.weights_changed(newest)
        if self._is_stored:
            return
        if self._by_stretches:
            self._keep(self._supported_by_training(newest))
        elif self._has_outgrown_its_rounds():
            assert self._leader
            self._keep(self._with_training_mean(newest, _to_beat(self._leader)))
        else:
            self._keep(self._leader)

    def crown(self, winner: Checkpoint, score: Score) -> None:
        """Keep a contest's winner, until the results pass the highest that they have had so far."""
        now = self.stretches.newest
        if self._by_stretches and not self._is_stored:
            means = [each.mean for each in self.stretches.leaders] + ([now] if now else [])
            if self._leader:
                means.append(_mean_to_beat(self._leader))
            highest = max(means, key=lambda mean: mean.merit(self._sign), default=Mean.of(score))
            score["to_beat"] = highest.as_score(self._training_score.metric)
        elif self._leader:
            score["to_beat"] = _to_beat(self._leader)
        self._leader = replace(winner, score=score)
        self.winner = self._leader
        self._settled = True
        self._training_when_scored = now
        self._keep(self._leader)
        with signals.held():
            self._folder.write_best()
        self._folder.publish([])

    @property
    def is_a_guess(self) -> bool:
        """Whether only training's episodes speak for the best."""
        return self.best is not self.winner and not self._by_evaluation

    def is_of_another_task(self, final: Checkpoint) -> bool:
        """Whether a resume has changed the task, and nothing has been scored on the new one yet."""
        stored = self._leader if self._is_stored else None
        return stored is not None and _measure(stored) != _measure(replace(final, score=stored.score))

    def _keep(self, best: Checkpoint | None) -> None:
        if best and best is not self.best:
            self.best = best
            self._folder.replace_best(best)

    def _supported_by_training(self, newest: Checkpoint) -> Checkpoint | None:
        now = self.stretches.settled
        if self._leader and now and now.is_clearly_above(_mean_to_beat(self._leader)):
            self._leader = None
        if self._leader:
            return self._leader
        if peak := self.stretches.fallen_from:
            return replace(peak.weights, score=peak.mean.as_score(self._training_score.metric))
        return self._with_training_mean(newest)

    def _has_outgrown_its_rounds(self) -> bool:
        """Whether training has clearly improved since the last round, and earns more than any round did."""
        now = self.stretches.settled
        if self._key or not (now and self._leader and self._training_when_scored):
            return False
        highest = _mean_to_beat(self._leader)
        return now.is_clearly_above(self._training_when_scored) and now.is_clearly_above(highest)

    def _with_training_mean(self, newest: Checkpoint, to_beat: Measured | None = None) -> Checkpoint | None:
        now = self.stretches.newest
        if now is None:  # no episode has ended, but an earlier best must not stand for these weights
            return replace(newest, score=None) if self.best else None
        score = now.as_score(self._training_score.metric)
        if to_beat:
            score["to_beat"] = to_beat
        return replace(newest, score=score)

    def _take_over_stored(self, snapshot: Checkpoint) -> None:
        """A stored best that no contest chose is one more stretch."""
        self._require_same_measure(replace(snapshot, score={"metric": self._training_score.metric, "value": 0.0}))
        stored = self._leader
        if stored and stored.score and "to_beat" not in stored.score:
            self._leader = None
            if self._settled:
                self.stretches.credit(stored, Mean.of(stored.score))

    def _notice_env_calls(self, newest: Checkpoint) -> None:
        """A change to the envs comes after its iteration's steps, and after any that the runners have begun since."""
        if newest.progress["env_calls"] != self._env_calls:
            self._env_calls = newest.progress["env_calls"]
            self._task_begins = newest.iteration + (2 if self._plan.pipeline.schedule.overlaps_learning else 1)

    def _forget_earlier_episodes(self) -> None:
        """After a change to the envs, as in a curriculum, those were of another task."""
        self.stretches.forget()
        self._training_when_scored = None
        if self._by_stretches:
            self._leader = None

    def _offer(self, snapshot: Checkpoint, result: Any, prefix: str) -> None:
        """Until a training mean rests on enough episodes, the leader is the newest iteration that has one at all."""
        self_play = bool(self._plan.settings.self_play)
        metric, value = result_score(result, self._key, self._plan.training.trained, prefix, self_play=self_play)
        if not math.isfinite(value):
            return
        mean = Mean(value, costs=costs_in(result["env_runners"]))
        if len(mean.costs) < len(snapshot.cost_limits):  # no episode has ended
            return
        candidate = replace(snapshot, score=mean.as_score(metric))
        if self._is_stored:
            self._require_same_measure(candidate)
        settled = _counts(candidate, metric, self._episodes_needed)
        if settled and self._kept:
            self.runners_up = shortlist([candidate, *self.runners_up], _mean_to_beat, self._sign, self._kept)
        if self._leader and self._settled:
            merit = mean.merit(self._sign)
            leading = _mean_to_beat(self._leader).merit(self._sign)
            if not settled or merit < leading or (merit == leading and self._leader is self.winner):
                return
        self._leader = candidate
        self._settled = settled

    def _require_same_measure(self, candidate: Checkpoint) -> None:
        """Give up the stored best if its score cannot be compared with this one's."""
        assert self._leader
        self._is_stored = False
        before = _measure(self._leader)
        now = _measure(candidate)
        if changed := [name for name in now if before.get(name) != now[name]]:
            logger.warning(
                "The best checkpoint starts afresh, since its score had another %s. The former one is kept in %s.",
                changed[0],
                self._folder.keep_aside(self._leader),
            )
            self._leader = None
            self.winner = None


def is_confirmed(best: Checkpoint | None) -> bool:
    return bool(best and best.score and "confirmation" in best.score)


def _to_beat(scored: Checkpoint) -> Measured:
    """What a later result needs, to take this checkpoint's place."""
    score = scored.score
    assert score
    return score.get("to_beat") or Mean.of(score).as_score(score["metric"])


def _mean_to_beat(scored: Checkpoint) -> Mean:
    return Mean.of(_to_beat(scored))


def _counts(scored: Checkpoint, metric: str, episodes_needed: int) -> bool:
    return not rests_on_episodes(metric) or scored.progress["episodes"] >= episodes_needed


def _measure(scored: Checkpoint) -> dict[str, Any]:
    """All that must be equal for the scores of two checkpoints to be compared."""
    settings = scored.settings
    metric = _to_beat(scored)["metric"]
    measure: dict[str, Any] = {"metric": metric, "dataset": scored.dataset, "limit in constraints": scored.cost_limits}
    measure["checkpoint_score_order"] = settings["checkpoint_score_order"]
    measure["info_metrics"] = [how for key, how in settings["info_metrics"].items() if metric.endswith(f"/{key}_mean")]
    if metric.startswith(EVALUATION):
        return measure | evaluation_task(settings)
    if scored.dataset:  # the held-out loss is the algorithm's own
        return measure | {name: settings.get(name) for name in ("algorithm", "beta", "validation_fraction")}
    return measure | training_task(settings)
