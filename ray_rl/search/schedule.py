"""Which run a free slot takes next, and which runs end. It keeps the record up to date.

Trials start for as long as there is time to finish one and then to confirm a winner. The defaults' new seeds need no
winner, so they fill the slots while the last trials end. Time that is left over in the end goes to more seeds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from ray_rl.core.costs import Cost
from ray_rl.search.budget import MOST_SEEDS, OVERHEAD_S, Clock, seeds_for
from ray_rl.search.record import DEFAULTS, SHARES, Record, Run, State
from ray_rl.search.study import Study

_MOST_TRIALS = 1000
_HOPELESS = 8  # failed trials, when no other has given a score
_MARGIN = 1.15  # on the time that a trial took. A run of the confirmation also confirms its own best checkpoint
_HANDOVER_S = 0.3  # from one run of a slot to the next


@dataclass(frozen=True)
class Report:
    """What a run says of itself, every second or so. The fields are those of `Run`."""

    scores: list[float | None]
    steps: int
    seconds: float
    overhead_s: float
    share: float
    met_stop: bool
    metric: str
    costs: dict[str, Cost] = field(default_factory=dict)


class Schedule:
    """`on_end` is told of each run that has ended, and `on_winner` of the trial that is to be confirmed."""

    def __init__(
        self,
        record: Record,
        study: Study,
        clock: Clock,
        slots: int,
        *,
        on_end: Callable[[Run], None],
        on_winner: Callable[[Run], None],
    ) -> None:
        self.record = record
        self._study = study
        self._clock = clock
        self.slots = slots
        self._on_end = on_end
        self._on_winner = on_winner
        self._seeds = seeds_for(slots)
        self._waiting = [run for run in record.runs if run.state == "running"]  # they were interrupted
        self._used_up = False
        self.is_over = False

    def left_s(self) -> float:
        return self._clock.left_s(len(self.record.runs))

    def next_run(self) -> Run | None:
        """None if there is none to start now. `is_over` then says whether there will be any."""
        busy = sum(run.state == "running" for run in self.record.runs) - len(self._waiting)
        if busy >= self.slots:
            return None
        if self.left_s() <= 0:
            run = None
        elif self._waiting:
            run = self._waiting.pop(0)
        elif self.record.winner is None:
            run = self._new_trial() or self._before_the_winner()
        else:
            run = self._for_the_winner(self.record.winner)
        self.is_over = run is None and busy == 0
        return run

    def take(self, run: Run, report: Report) -> bool:
        """Returns whether the run goes on."""
        known = len(run.scores)
        run.scores = report.scores
        run.costs = report.costs
        run.steps = report.steps
        run.seconds = report.seconds
        run.overhead_s = report.overhead_s
        run.share = report.share
        run.met_stop = report.met_stop
        self.record.metric = report.metric or self.record.metric
        is_trial = run.new_seed is None
        is_behind = is_trial and self._study.is_behind(run, known)
        if len(run.scores) == len(SHARES) and run.score is None:
            self.fail(run, f"it ended with no number for {self.record.metric}")
        elif len(run.scores) == len(SHARES):
            self._end(run, "finished")
        elif is_behind and not self._has_time_for_all():
            self._end(run, "stopped early")
        elif is_trial and run.trial != DEFAULTS and self.record.winner is not None:
            self._end(run, "out of time")
        return run.state == "running"

    def fail(self, run: Run, reason: str) -> None:
        run.reason = reason
        self._end(run, "failed")

    def lose(self, run: Run) -> None:
        """Its process has died. That may be its node's fault, so it goes on once from its latest checkpoint."""
        run.losses += 1
        if run.losses == 1 or self.left_s() <= 0:
            self._waiting.append(run)
        else:
            self.fail(run, "its process died twice. It may have crashed, or run out of memory")

    def _end(self, run: Run, state: State) -> None:
        run.state = state
        if run.new_seed is None:
            self._study.end(run)
        self._on_end(run)

    def _new_trial(self) -> Run | None:
        trials = self.record.trials
        has_score = any(run.scores for run in trials)
        is_hopeless = not has_score and sum(run.state == "failed" for run in trials) >= _HOPELESS
        if self._used_up or is_hopeless or len(trials) >= _MOST_TRIALS:
            return None
        if len(trials) >= 2 and self.left_s() < self._longest_s() + self._confirming_s():
            return None
        params = self._study.ask()
        if params is None:
            self._used_up = True
            return None
        trials.append(Run(trial=len(trials), params=dict(params)))
        return trials[-1]

    def _before_the_winner(self) -> Run | None:
        record = self.record
        leader = record.leader()
        if leader is None:
            return None
        may_change = any(run.state == "running" for run in record.trials[DEFAULTS + 1 :])
        if may_change and len(record.confirming(DEFAULTS)) < self._seeds:
            return self._with_a_new_seed(DEFAULTS)
        if may_change and self.left_s() > self._confirming_s():
            return None
        record.winner = leader.trial
        self._on_winner(leader)
        return self._for_the_winner(leader.trial)

    def _for_the_winner(self, winner: int) -> Run | None:
        """It catches up with the defaults, and then they take turns, so that few seeds are wasted if time runs out."""
        record = self.record
        begun = len(record.confirming(winner))
        own_s = self._expected_s(record.trials[winner])
        if begun < len(record.confirming(DEFAULTS)):
            fits = begun < self._seeds or self.left_s() > own_s / _MARGIN
            return self._with_a_new_seed(winner) if fits else None
        both_s = [own_s, self._expected_s(record.trials[DEFAULTS])]
        fits = begun < self._seeds or self.left_s() > (max(both_s) if self.slots > 1 else sum(both_s))
        if begun < MOST_SEEDS and fits:
            return self._with_a_new_seed(DEFAULTS)
        return None

    def _with_a_new_seed(self, trial: int) -> Run:
        record = self.record
        run = Run(trial=trial, new_seed=len(record.confirming(trial)), params=record.trials[trial].params)
        record.confirmation.append(run)
        return run

    def _has_time_for_all(self) -> bool:
        """Stopping a trial early may stop a slow starter, and gains nothing if a small space can be run in full."""
        waves = self._study.untried() / self.slots + 1
        return waves * self._longest_s() + self._confirming_s() < self.left_s()

    def _confirming_s(self) -> float:
        """What the seeds take that the confirmation has yet to begin."""
        record = self.record
        lacking = max(self._seeds - len(record.confirming(DEFAULTS)), 0)
        of_defaults = math.ceil(lacking / self.slots) * self._expected_s(record.trials[DEFAULTS])
        return of_defaults + math.ceil(self._seeds / self.slots) * self._longest_s()

    def _longest_s(self) -> float:
        """What a whole run takes of the slowest settings so far, which may yet be the winner's."""
        measured = [run for run in self.record.trials if run.share and run.state != "failed"]
        slowest = max(measured, key=self._training_s, default=self.record.trials[DEFAULTS])
        return self._expected_s(slowest)

    def _expected_s(self, trial: Run) -> float:
        """What a whole run of this trial's settings takes."""
        overheads = [run.overhead_s for run in self.record.runs if run.state == "finished"]
        overhead_s = median(overheads) if overheads else OVERHEAD_S
        return _MARGIN * (self._training_s(trial) + overhead_s + _HANDOVER_S)

    def _training_s(self, trial: Run) -> float:
        if trial.state == "finished":
            return trial.seconds
        return min(trial.seconds / trial.share, self.record.trial_s) if trial.share else self.record.trial_s
