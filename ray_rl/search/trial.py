"""One run of a search, in its actor: it trains for its time, and is scored on the way."""

import faulthandler
import os
import pickle
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from ray_rl.backends import get_backend
from ray_rl.config import secrets
from ray_rl.config.settings import Settings
from ray_rl.core import Result
from ray_rl.core.errors import summary
from ray_rl.report.toward_stop import TowardStop, number
from ray_rl.search.record import RECORD, SHARES, Run
from ray_rl.search.schedule import Report
from ray_rl.search.scorer import Scorer
from ray_rl.training.trainer import Trainer
from ray_rl.tune import CommandTrial

_REPORT_EVERY_S = 1.0
_STARTING_S = 300.0  # to import a framework, make the envs and compile
_STDOUT = 1
_STDERR = 2
_OUTPUT = "output.log"


@dataclass(frozen=True)
class Order:
    """All that an actor is told of a run."""

    run: Run  # as far as it has got
    settings: dict[str, Any]
    root: Path  # the search's folder
    launched_in: Path
    scorer: Scorer
    episodes: int | None  # that a score takes, if not the settings' own number
    trial_s: float
    left_s: float  # of the search
    given_at: float | None  # by `time.time`, if the actor is sure to have the same clock
    patience_s: float  # for one iteration and one score

    def still_left_s(self) -> float:
        """A new actor may have taken much of the time to start."""
        return self.left_s if self.given_at is None else self.left_s - (time.time() - self.given_at)


@dataclass(frozen=True)
class Failure:
    reason: str
    ends_the_search: bool = False


class TrainingTime:
    """The first iteration also imports and compiles, so it counts for no more than the second."""

    def __init__(self, before: Run) -> None:
        self._seconds_per_step = before.seconds / before.steps if before.steps else None
        self._first_s = 0.0
        self._iterations = 0
        self.seconds = 0.0
        self.earlier_s = 0.0  # of those, before an interruption

    def add(self, seconds: float, steps: int) -> float:
        """Returns the time that the end of this iteration is nearer to than the next one's will be."""
        self._iterations += 1
        if self._iterations == 1 and self._seconds_per_step:  # its checkpoint may be older than its last report
            self.earlier_s = self._seconds_per_step * steps
            self.seconds = self.earlier_s
            return self.seconds
        self.seconds += seconds
        if self._iterations == 1:
            self._first_s = seconds
            return 0.0
        if self._iterations == 2:
            self.seconds -= max(self._first_s - seconds, 0)
        return self.seconds + seconds / 2


class SearchTrial(CommandTrial):
    """Tune stores a trial's config, so that holds only a reference to the `Order`, which may have secrets."""

    def setup(self, config: dict[str, Any]) -> None:
        super().setup(config)
        order = self._order_in(config)
        self._order = order
        self._deadline = time.monotonic() + order.still_left_s()
        self._time = TrainingTime(order.run)
        self._scores = list(order.run.scores)
        self._metric = ""
        self._costs = order.run.costs
        if order.launched_in.is_dir():
            os.chdir(order.launched_in)  # so that an env finds its files, as it does under `ray-rl train`
        self._sees_the_folder = (order.root / RECORD).exists()
        if self._sees_the_folder:
            _send_output_to(order.root / order.run.name / _OUTPUT)

    def step(self) -> dict[str, Any]:
        """An error is reported and not raised, so that Tune gives the next run the same actor."""
        order = self._order
        if not self._sees_the_folder:
            problem = f"the node {ray.util.get_node_ip_address()} cannot see {order.root}"
            return {"report": Failure(f"{problem}. Give a run_dir that all nodes share", ends_the_search=True)}
        # An env that hangs in this process can be ended only with it.
        patience_s = order.patience_s if self._trainer else order.patience_s + _STARTING_S
        limit_s = min(patience_s, max(self._deadline - time.monotonic(), 0) + 2 * _REPORT_EVERY_S)
        faulthandler.dump_traceback_later(limit_s, exit=True, file=_STDERR)
        try:
            return {"report": self._train_a_while()}
        except Exception as error:
            if self._trainer:
                self._trainer.__exit__(type(error), error, None)
            return {"report": Failure(secrets.hide(summary(error), secrets.values_in(order.settings)))}
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _begin(self) -> Trainer:
        settings = self._settings(self.config)
        get_backend(settings.framework)  # first, so that no run's time includes the import
        self._began = time.monotonic()
        self._toward_stop = TowardStop(settings.stop)
        return self._opened()

    def _train_a_while(self) -> Report:
        trainer = self._trainer or self._begin()
        until = time.monotonic() + _REPORT_EVERY_S
        while True:
            began = time.monotonic()
            result = trainer.train()
            seconds = self._time.add(time.monotonic() - began, result["num_env_steps_sampled_lifetime"])
            self._toward_stop.add(result)
            share = max(seconds / self._order.trial_s, self._toward_stop.outlook()["share"] or 0.0)
            share = 1.0 if result["done"] else min(share, 1.0)
            if self._score_if_due(result, share) or time.monotonic() > until:
                break
        if share == 1:
            trainer.close()
        return Report(
            scores=list(self._scores),
            steps=result["num_env_steps_sampled_lifetime"],
            seconds=self._time.seconds,
            overhead_s=time.monotonic() - self._began - (self._time.seconds - self._time.earlier_s),
            share=share,
            met_stop=result["done"],
            metric=self._metric,
            costs=self._costs,
        )

    def _score_if_due(self, result: Result, share: float) -> bool:
        """A run of the confirmation is scored only at its end."""
        order = self._order
        due = sum(share >= each for each in SHARES) - len(self._scores)
        if due <= 0 or (order.run.new_seed is not None and share < 1):
            return False
        self._metric, value, self._costs = order.scorer.score(self._opened(), result, order.episodes)
        self._scores += [number(value)] * due
        return True

    def _owner_id(self) -> str:
        return self._order.run.name

    def _folder(self, settings: Settings) -> Path:
        return self._order.root / self._order.run.name

    @classmethod
    def _translated(cls, config: dict[str, Any]) -> dict[str, Any]:
        return cls._order_in(config).settings

    @staticmethod
    def _order_in(config: dict[str, Any]) -> Order:
        return pickle.loads(ray.get(config["order"]))


def _send_output_to(path: Path) -> None:
    """Ray would pass on to the terminal all that every run prints."""
    sys.stdout.flush()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        os.dup2(file.fileno(), _STDOUT)
        os.dup2(file.fileno(), _STDERR)
