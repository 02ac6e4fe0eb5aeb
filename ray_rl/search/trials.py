"""Tune's part of a search: it places the schedule's runs on the cluster, and keeps actors from one to the next."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ray_rl.cluster.connection import is_single_machine
from ray_rl.core import signals
from ray_rl.core.errors import ConfigError
from ray_rl.core.machine import available_bytes
from ray_rl.resolver.reading import read_settings
from ray_rl.search.record import Run
from ray_rl.search.schedule import Report, Schedule
from ray_rl.search.subject import Subject
from ray_rl.search.trial import Failure, Order, SearchTrial
from ray_rl.tune import resources_for

_LEAST_PATIENCE_S = 60.0
_BYTES_OF_A_TRIAL = 1 << 30  # a framework and a small run


class _Runs(Searcher):
    """Hands Tune the schedule's runs."""

    def __init__(self, subject: Subject, schedule: Schedule, root: Path) -> None:
        super().__init__()
        self._subject = subject
        self._schedule = schedule
        self._root = root
        self._shares_a_clock = is_single_machine()
        self.patience_s = max(2 * schedule.record.trial_s, _LEAST_PATIENCE_S)
        self.by_id: dict[str, Run] = {}

    def suggest(self, trial_id: str) -> Any:
        run = self._schedule.next_run()
        if run is None:
            return Searcher.FINISHED if self._schedule.is_over else None
        self.by_id[trial_id] = run
        return {"order": ray.put(cloudpickle.dumps(self._order(run)))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The schedule has heard of it from `_Reports`."""

    def _order(self, run: Run) -> Order:
        subject = self._subject
        record = self._schedule.record
        if run.new_seed is None:
            settings = subject.for_a_trial(run.params, record.seed)
        else:
            settings = subject.for_confirming(run.params, record.seed, run.new_seed)
        return Order(
            run=run,
            settings=settings,
            root=self._root.resolve(),
            launched_in=Path.cwd(),
            scorer=subject.scorer,
            episodes=None if run.new_seed is None else subject.confirming_episodes,
            trial_s=record.trial_s,
            left_s=self._schedule.left_s(),
            given_at=time.time() if self._shares_a_clock else None,
            patience_s=self.patience_s,
        )


class _Reports(FIFOScheduler):
    """Hands the schedule what the runs report, and Tune the schedule's answer."""

    def __init__(self, runs: _Runs, schedule: Schedule) -> None:
        super().__init__()
        self._runs = runs
        self._schedule = schedule
        self._heard_at: dict[str, float] = {}
        self.refusal: str | None = None

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._heard_at[trial.trial_id] = time.monotonic()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        self._heard_at[trial.trial_id] = time.monotonic()
        run = self._runs.by_id[trial.trial_id]
        report: Report | Failure = result["report"]
        if isinstance(report, Report):
            return self.CONTINUE if self._schedule.take(run, report) else self.STOP
        if report.ends_the_search:
            self.refusal = report.reason
            tune_controller.request_stop_experiment()
        else:
            self._schedule.fail(run, report.reason)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        run = self._runs.by_id[trial.trial_id]
        if time.monotonic() - self._heard_at[trial.trial_id] > self._runs.patience_s:
            self._schedule.fail(run, f"it hung, or an iteration and a score took over {self._runs.patience_s:.0f} s")
        else:
            self._schedule.lose(run)


class _EverySecond(tune.Callback):
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._due = 0.0

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if time.monotonic() >= self._due:
            self._action()
            self._due = time.monotonic() + 1


class _Deadline(tune.Stopper):
    """Tune's own `time_budget_s` leaves out the time that Tune takes to start."""

    def __init__(self, left_s: float) -> None:
        self._at = time.monotonic() + left_s

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return time.monotonic() >= self._at


def count_slots(subject: Subject) -> int:
    """How many runs there is room for now. Ray is connected."""
    needs = resources_for(read_settings(subject.for_a_trial({}, seed=0))).required_resources
    if not is_single_machine():
        have = ray.available_resources()
        return max(min(int(have.get(name, 0) // amount) for name, amount in needs.items()), 1)
    have = ray.cluster_resources()
    counts = [int(have.get(name, 0) // amount) for name, amount in needs.items()]
    return max(min(*counts, available_bytes() // _BYTES_OF_A_TRIAL), 1)


def run_schedule(subject: Subject, schedule: Schedule, root: Path, *, every_second: Callable[[], None]) -> None:
    """Until the schedule is over or its time is up. Tune's own files are not kept, since the record has it all."""
    deadline = _Deadline(schedule.left_s())
    runs = _Runs(subject, schedule, root)
    reports = _Reports(runs, schedule)
    ray_logger = logging.getLogger("ray")
    options = {
        "TUNE_MAX_PENDING_TRIALS_PG": str(schedule.slots),  # or actors would start one after another
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "RAY_AIR_NEW_OUTPUT": "0",  # which prints tables even with verbose=0
    }
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, options),
        patch.object(ray_logger, "handlers", [logging.NullHandler()]),  # the search tells of its failed runs itself
        signals.endings_as_sigint(),  # on which Tune lets each run save and close
    ):
        tune.run(
            SearchTrial.with_code(),
            search_alg=runs,
            scheduler=reports,
            num_samples=-1,
            stop=deadline,
            reuse_actors=True,
            callbacks=[_EverySecond(every_second)],
            storage_path=scratch,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            raise_on_failed_trial=False,
            verbose=0,
        )
    if reports.refusal:
        raise ConfigError(f"{reports.refusal}.", "run_dir")
    if not schedule.is_over and schedule.left_s() > 0:
        raise KeyboardInterrupt  # which Tune has caught
