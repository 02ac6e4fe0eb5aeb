"""Which of a run's iterations become checkpoints: the latest, the best, and those that the user saves."""

import logging
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from ray_rl.config import stored
from ray_rl.core.errors import CheckpointError
from ray_rl.storage.checkpoint import Checkpoint, ReplayChunk
from ray_rl.storage.paths import AnyPath
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.league import League
from ray_rl.training.plan import Plan
from ray_rl.training.results import Progress, score_of, validation_loss
from ray_rl.training.workers import Workers

logger = logging.getLogger(__name__)


class Checkpointer:
    """It keeps the last whole iteration in memory, so that it can be saved whatever becomes of the workers."""

    def __init__(
        self,
        plan: Plan,
        workers: Workers,
        folder: RunFolder,
        progress: Progress,
        league: League | None,
        *,
        restored: bool,
    ) -> None:
        self._league = league
        self._learner, self._folder, self._trained = workers.learner, folder, plan.training.trained
        self._replay = workers.replay if getattr(plan.settings, "store_buffer_in_checkpoints", False) else None
        self._settings, self._agents = stored.to_json(plan.settings.as_dict()), stored.to_json(plan.agents)
        self._window = plan.settings.metrics_num_episodes_for_smoothing
        self._last, self._unwritten = self.snapshot(progress), restored
        if league and not league.pool:
            self._last = league.after(self._last)

    def snapshot(self, progress: Progress) -> Checkpoint:
        """The run as it is now, in memory."""
        policies = self._learner.snapshot(progress.iteration, progress.env_steps)
        snapshot = Checkpoint(self._settings, progress.to_json(self._window), policies, self._agents)
        return self._league.added_to(snapshot) if self._league else snapshot

    def offer_latest(self, snapshot: Checkpoint) -> None:
        self._last, self._unwritten = snapshot, True

    def offer_best(self, snapshot: Checkpoint, result: Mapping[str, Any], prefix: str = "") -> None:
        """`result` is training's or an evaluation round's.

        Self-play is ranked by its games, offline training by its held-out loss, and all else by return.
        """
        if (loss := validation_loss(result)) is not None:
            metric, value = "-validation_loss", -loss
        elif not self._league:
            metric, value = score_of(result["env_runners"], self._trained)
            metric = f"env_runners/{metric}"
        elif records := result.get("opponents"):
            metric = f"opponents/{'+'.join(records)}"
            value = fmean(each["win_rate"] + each["draw_rate"] / 2 for each in records.values())
        else:
            metric, value = "self_play/elo", self._league.elo
        self._folder.offer_best(snapshot, prefix + metric, value)

    def write_latest(self) -> None:
        if self._unwritten:
            chunks = self._folder.write_latest(self._last, self._rows())
            self._unwritten = False
            if self._replay:
                self._replay.checkpointed(chunks)

    def save(self, progress: Progress, to: AnyPath | None) -> AnyPath:
        """Write a checkpoint, and bring the run's own folder up to date. A copy elsewhere does not need that."""
        self.offer_latest(self.snapshot(progress))
        path = self._folder.save(self._last, to, self._rows())
        try:
            self.write_latest()
            self._folder.flush()
        except CheckpointError as error:
            if path != to:
                raise
            logger.warning("The checkpoint is in %s, but the run's own folder is behind: %s", path, error)
        return path

    def save_after_close(self, to: AnyPath | None) -> AnyPath:
        if self._replay:
            logger.warning("The trainer is closed, so this checkpoint has no replay. The run's latest one has it.")
        return self._folder.save(self._last, to, ())

    def _rows(self) -> Iterable[ReplayChunk]:
        return self._replay.export() if self._replay else ()
