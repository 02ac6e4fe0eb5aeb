"""Which of a run's iterations become checkpoints: the latest, the best, and those that the user saves."""

from ray_rl.config import stored
from ray_rl.core import EnvRunnerResult
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.paths import AnyPath
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.plan import Plan
from ray_rl.training.results import Progress, score_of
from ray_rl.training.workers import Workers


class Checkpointer:
    """`unsaved` is the last whole iteration, until it is on disk."""

    def __init__(self, plan: Plan, workers: Workers, folder: RunFolder, unsaved: Checkpoint | None) -> None:
        self._learner, self._folder, self.unsaved = workers.learner, folder, unsaved
        self._replay = workers.replay if getattr(plan.settings, "store_buffer_in_checkpoints", False) else None
        self._settings, self._agents = stored.to_json(plan.settings.as_dict()), stored.to_json(plan.agents)
        self._trained = plan.training.trained

    def snapshot(self, progress: Progress) -> Checkpoint:
        """The run as it is now, in memory."""
        policies = self._learner.snapshot(progress.iteration, progress.env_steps)
        return Checkpoint(self._settings, progress.to_json(), policies, self._agents)

    def offer_best(self, snapshot: Checkpoint, means: EnvRunnerResult, prefix: str = "") -> None:
        metric, value = score_of(means, self._trained)
        self._folder.offer_best(snapshot, f"{prefix}env_runners/{metric}", value)

    def write_latest(self) -> None:
        if self.unsaved:
            self._folder.write_latest(self.unsaved, self._replay.export() if self._replay else ())
            self.unsaved = None

    def save(self, progress: Progress, to: AnyPath | None) -> AnyPath:
        self.unsaved = self.snapshot(progress)
        path = self._folder.save(self.unsaved, to, self._replay.export() if self._replay else ())
        self.write_latest()
        return path
