"""Which iteration is kept as the `best` checkpoint."""

import logging
import math
from dataclasses import replace
from statistics import fmean
from typing import Any

from ray_rl.core import EvaluationResult, Result, tree
from ray_rl.core.scores import score_of, validation_loss
from ray_rl.pipeline.iteration import Progress
from ray_rl.rllib.synonyms import Synonyms
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.plan import Plan
from ray_rl.training.task import episodes_needed, evaluation_task, rests_on_episodes, training_task

logger = logging.getLogger(__name__)

_EVALUATION = "evaluation/"


class BestCheckpoint:
    """Until a training mean rests on enough episodes, `best` is the newest iteration that has one at all."""

    def __init__(self, plan: Plan, folder: RunFolder, progress: Progress) -> None:
        self._folder = folder
        self._trained = plan.training.trained
        self._key = plan.settings.checkpoint_score_attribute
        self._sign = -1 if plan.settings.checkpoint_score_order == "min" else 1
        if self._key:
            self._by_evaluation = self._key.startswith(_EVALUATION)
        else:
            self._by_evaluation = bool(plan.settings.evaluation_interval)
        self._synonyms = Synonyms({}, progress.iteration, progress.time_total_s, multi_agent=plan.multi_agent)
        self._episodes_needed = episodes_needed(plan, progress)
        best = folder.read_best()
        self._best = best
        self._settled = False  # whether the best one's score rests on enough episodes
        if best and best.score:
            needed = episodes_needed(plan, Progress.from_json(best.progress))
            self._settled = _counts(best, best.score["metric"], needed)

    def after_iteration(self, snapshot: Checkpoint, result: Result) -> None:
        if not self._by_evaluation:
            self._offer(snapshot, *self._score(snapshot, result, ""))

    def after_evaluation(self, snapshot: Checkpoint, evaluation: EvaluationResult) -> None:
        if self._by_evaluation:
            shown = self._synonyms.added_to_round(evaluation)
            self._offer(snapshot, *self._score(snapshot, shown, _EVALUATION))
            self._folder.write_best()

    def _score(self, snapshot: Checkpoint, result: Any, prefix: str) -> tuple[str, float]:
        """By default, self-play is ranked by its games, offline training by its held-out loss, and others by return."""
        if self._key:
            value = tree.flatten(result).get(self._key.removeprefix(prefix))
            return self._key, float(value) if isinstance(value, int | float) else math.nan
        if (loss := validation_loss(result)) is not None:
            return "-validation_loss", -loss
        if snapshot.elo is None:
            metric, value = score_of(result["env_runners"], self._trained)
            return f"{prefix}env_runners/{metric}", value
        if records := result.get("opponents"):
            points = fmean(each["win_rate"] + each["draw_rate"] / 2 for each in records.values())
            return f"{prefix}opponents/{'+'.join(records)}", points
        return f"{prefix}self_play/elo", snapshot.elo

    def _offer(self, snapshot: Checkpoint, metric: str, value: float) -> None:
        if not math.isfinite(value):
            return
        candidate = replace(snapshot, score={"metric": metric, "value": value})
        settled = _counts(candidate, metric, self._episodes_needed)
        if self._best and self._best.score:
            before = _measure(self._best)
            now = _measure(candidate)
            is_as_good = self._sign * value >= self._sign * self._best.score["value"]
            if changed := [name for name in now if before.get(name) != now[name]]:
                logger.warning(
                    "The best checkpoint starts afresh, since its score had another %s. The former one is kept in %s.",
                    changed[0],
                    self._folder.keep_aside(self._best),
                )
            elif self._settled and not (settled and is_as_good):
                return
        self._best = candidate
        self._settled = settled
        self._folder.replace_best(candidate)


def _counts(scored: Checkpoint, metric: str, episodes_needed: int) -> bool:
    return not rests_on_episodes(metric) or scored.progress["episodes"] >= episodes_needed


def _measure(scored: Checkpoint) -> dict[str, Any]:
    """All that must be equal for the scores of two checkpoints to be compared."""
    assert scored.score
    settings = scored.settings
    metric = scored.score["metric"]
    measure = {"metric": metric, "dataset": scored.dataset}
    measure["checkpoint_score_order"] = settings["checkpoint_score_order"]
    if metric.startswith(_EVALUATION):
        return measure | evaluation_task(settings)
    if scored.dataset:  # the held-out loss is the algorithm's own
        return measure | {name: settings.get(name) for name in ("algorithm", "beta", "validation_fraction")}
    return measure | training_task(settings)
