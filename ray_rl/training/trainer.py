"""The driver: it wires the parts of a run together and takes it one iteration at a time."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ray_rl.callbacks import CheckedCallbacks
from ray_rl.cluster import private
from ray_rl.cluster.placement import Reservation
from ray_rl.config import stored
from ray_rl.config.training import ReplaySettings
from ray_rl.core.errors import ConfigError, RayRLError
from ray_rl.core.timers import Stopwatch, TimeSpent
from ray_rl.envs.source import Registry
from ray_rl.storage.checkpoint import BEST, LATEST, Checkpoint
from ray_rl.storage.paths import path_to_write
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training import restore, results
from ray_rl.training.evaluation.schedule import EvaluationSchedule
from ray_rl.training.loops import flow_type
from ray_rl.training.loops.replay import replay_statistics
from ray_rl.training.plan import make_plan, read_settings
from ray_rl.training.report.live import LiveReport
from ray_rl.training.report.page import PAGE
from ray_rl.training.report.terminal import TerminalProgress
from ray_rl.training.restore import RunStart
from ray_rl.training.results import Progress, Result
from ray_rl.training.workers import Workers

logger = logging.getLogger(__name__)


class Trainer:
    """Trains the policy that `config` describes. Use it in a `with` block, or call `close`.

    With `resume`, it goes on with the run in `run_dir` from its latest checkpoint.
    """

    _workers: Workers
    _evaluation: EvaluationSchedule | None
    _hooks: CheckedCallbacks | None
    _progress: Progress
    _folder: RunFolder
    _report: LiveReport
    _unsaved: Checkpoint | None  # the last whole iteration, until it is on disk
    _closing: ExitStack
    _closed: bool
    _uncounted_s = 0.0  # what the last iteration took after its result was made: callbacks and files

    def __init__(self, config: Mapping[str, Any], *, resume: bool = False, trust_code: bool = False) -> None:
        self._open(
            restore.resumed(config, trust_code=trust_code) if resume else restore.fresh(config, trust_code=trust_code)
        )

    @classmethod
    def restore(cls, path: str | Path, *, trust_code: bool = False, **settings: Any) -> Self:
        """A trainer that goes on from a checkpoint, in a new run folder. Keywords override the stored settings."""
        return cls._from(restore.restored(path, settings, trust_code=trust_code))

    @property
    def run_dir(self) -> Any:
        """A `Path`, or for a run that is kept behind a URI, that URI."""
        return self._folder.location if isinstance(self._folder.location, Path) else str(self._folder.location)

    def train(self) -> Result:
        """Run one iteration. `result["done"]` says whether it met a `stop` condition."""
        self._require_open()
        began, settings = time.perf_counter() - self._uncounted_s, self._plan.settings
        step = self._workers.flow.step(self._progress)
        progress = self._progress.after(step.env_steps, step.episodes)
        snapshot, evaluation = self._snapshot(progress), self._evaluation if settings.evaluation_interval else None
        self._progress, extras = progress, step.runners | {"videos": step.videos, "num_healthy": self._num_healthy()}
        result = progress.result(step.learners, self._plan.policies, extras)
        try:
            self._folder.publish(step.videos)
            if evaluation:
                evaluating = Stopwatch()
                with evaluating:
                    evaluation.after_iteration(snapshot)
                result["evaluation"], step.spent.evaluation = evaluation.report(), evaluating.lap()
            result["time_total_s"] += (seconds := time.perf_counter() - began)
            result["timers"] = step.spent.timers(seconds)
            results.note_restarts(result, self._workers.restarts())
            result = self._amended(result)
            self._stop_reason = (
                "a callback set done" if result.get("done") else results.stop_reason(settings.stop, result)
            )
            result["done"] = self._stop_reason is not None
            if evaluation and result["done"]:
                evaluation.wait()
                last = evaluation.report()
                result["evaluation"] |= last | {"videos": result["evaluation"]["videos"] + last["videos"]}
        finally:  # the iteration has been learned, whatever becomes of its evaluation
            late = {"time_total_s": result["time_total_s"], "restarts": self._workers.restarts()}
            self._progress = replace(progress, **late)
            self._unsaved = snapshot = replace(snapshot, progress=snapshot.progress | late)
            self._folder.append(result)
        self._report.add(result)
        if not evaluation:
            self._offer_best(snapshot, result, "")
        if result["done"] or (settings.checkpoint_freq and self._progress.iteration % settings.checkpoint_freq == 0):
            self._write_latest()
        self._uncounted_s = time.perf_counter() - began - seconds
        return result

    def fit(self, *, verbose: bool = True) -> Result:
        """Train until a `stop` condition is met, or for ever without one, and return the last result.

        If anything interrupts it, Ctrl-C included, the last whole iteration is saved first.
        """
        self._require_open()
        stop, result = self._plan.settings.stop, self._blank_result()
        self._stop_reason = results.stop_reason(stop, result) if self._progress.iteration else None
        with TerminalProgress(enabled=verbose) as display:
            resumed = f", from iteration {self._progress.iteration}" if self._progress.iteration else ""
            display.say(
                f"Run folder: {self.run_dir}{resumed}" + ("" if stop else "\nNo stop condition: Ctrl-C saves and ends.")
            )
            try:
                while self._stop_reason is None:
                    result = self.train()
                    display.show(result)
            finally:
                self._write_latest()
            display.say(f"Stopped: {self._stop_reason}.")
            for name, location in (("Page", PAGE), ("Latest checkpoint", LATEST), ("Best checkpoint", BEST)):
                if (self._folder.path / location).exists():
                    display.say(f"{name}: {self._folder.location / location}")
        return result | {"done": True}

    def evaluate(self) -> Result:
        """Evaluate the current weights now. The result is shaped like `result["evaluation"]`."""
        self._require_open()
        if self._evaluation is None:
            self._evaluation = EvaluationSchedule(self._plan.settings, self._workers.start_evaluators(), self._scored)
        return self._evaluation.now(self._snapshot(self._progress))

    def save(self, folder: str | Path | None = None) -> str:
        """Write a checkpoint to `folder`, or to one in the run's folder named after the iteration. Returns its path."""
        self._unsaved = self._snapshot(self._progress)
        path = self._folder.save(
            self._unsaved, path_to_write(folder) if folder else None, self._workers.replay_chunks()
        )
        self._write_latest()
        self._report.write_page()
        self._folder.flush()
        return str(path)

    def close(self) -> None:
        """Wait for an evaluation round that is running, save the latest checkpoint, and end every actor and env."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._closed:
            return
        self._closed = True
        with self._closing:
            self._write_latest()
            if self._evaluation and kind is None:
                self._evaluation.wait()

    @classmethod
    def _from(cls, start: RunStart, **site: Any) -> Self:
        trainer = cls.__new__(cls)
        trainer._open(start, **site)
        return trainer

    def _open(
        self, start: RunStart, registry: Registry = private.registered_env, reservation: Reservation | None = None
    ) -> None:
        """Check everything that can be checked in this process, and only then start actors and touch the disk."""
        settings = read_settings(start.config)
        start.check_folder(settings)
        self._plan = plan = make_plan(settings, registry, start.checkpoint, trust_code=start.trust_code)
        settings, self._stored_settings = plan.settings, stored.to_json(plan.settings.as_dict())
        self._progress = Progress.from_json(start.checkpoint.progress) if start.checkpoint else Progress()
        self._hooks = CheckedCallbacks(plan.training.callbacks) if plan.training.callbacks else None
        self._stop_is_checked = self._hooks is None  # which keys a callback adds shows only later
        self._workers = workers = Workers(plan, self._progress, reservation)
        self._unsaved, self._closed = start.checkpoint, False
        with ExitStack() as closing:
            closing.callback(workers.close)
            workers.prepare()
            if self._stop_is_checked:
                results.check_stop(settings.stop, self._blank_result())
            workers.start(start.checkpoint)
            self._folder = start.open_folder(settings)
            closing.callback(self._folder.close)
            workers.deliver_to(self._folder)
            self._evaluation = (
                EvaluationSchedule(settings, workers.evaluation_runners, self._scored)
                if workers.evaluation_runners
                else None
            )
            self._folder.begin(self._stored_settings, self._progress.iteration)
            self._report = LiveReport(self._folder, self._progress.env_steps)
            closing.callback(self._report.close)
            self._closing = closing.pop_all()

    def _amended(self, result: Result) -> Result:
        result = self._hooks.amended(result) if self._hooks else result
        if not self._stop_is_checked and self._progress.episodes:
            self._stop_is_checked = True
            try:
                results.check_stop(self._plan.settings.stop, result)
            except ConfigError as error:
                logger.warning("%s It ends the run only if the callbacks give it later.", error)
        return result

    def _num_healthy(self) -> int:
        return len(self._workers.runners.pool.available())

    def _snapshot(self, progress: Progress) -> Checkpoint:
        policies = self._workers.learner.states(progress.env_steps)
        return Checkpoint(self._stored_settings, progress.to_json(), policies, stored.to_json(self._plan.agents))

    def _scored(self, evaluated: Checkpoint, evaluation: Result) -> None:
        if self._plan.settings.evaluation_interval:
            self._offer_best(evaluated, evaluation, "evaluation/")
            self._folder.write_best()
        self._folder.publish(evaluation["videos"])

    def _offer_best(self, candidate: Checkpoint, result: Result, prefix: str) -> None:
        metric, value = results.score_of(result["env_runners"], self._plan.training.learners)
        self._folder.offer_best(candidate, f"{prefix}env_runners/{metric}", value)

    def _write_latest(self) -> None:
        if self._unsaved:
            self._folder.write_latest(self._unsaved, self._workers.replay_chunks())
            self._unsaved = None

    def _blank_result(self) -> Result:
        """A result with the run's counters, and NaN for whatever only an iteration can measure."""
        settings, steps = self._plan.settings, self._progress.env_steps
        replay = replay_statistics(settings, steps) if isinstance(settings, ReplaySettings) else {}
        learners = {name: report | replay for name, report in self._workers.learner.blank_reports(steps).items()}
        result = self._progress.result(learners, self._plan.policies, flow_type(settings).blank() | {"num_healthy": 0})
        results.note_restarts(result, self._workers.restarts())
        result["timers"] = TimeSpent().timers(0.0)
        if self._plan.settings.evaluation_interval:
            result["evaluation"] = results.evaluation_result([], self._plan.policies, 0, [])
        return result

    def _require_open(self) -> None:
        if self._closed:
            raise RayRLError("this Trainer is closed. Trainer.restore(path) goes on from a checkpoint.")
