"""Optuna's part of a search: which settings to try next, and which trials to stop early.

The study is kept in memory, and a resume replays the record into a new one. Tune's `OptunaSearch` would pickle it.
"""

import math

import optuna
from optuna.trial import TrialState

from ray_rl.core.costs import excess
from ray_rl.core.errors import ConfigError
from ray_rl.search.dimension import Params
from ray_rl.search.record import DEFAULTS, SHARES, Record, Run
from ray_rl.search.subject import Subject

_RANDOM_FIRST = 8  # trials, before their scores guide the choice
_GUIDED_DRAWS = 10  # that may repeat a trial or be refused, before the draws become random
_DRAWS = 500  # after which the space counts as used up


class Study:
    def __init__(self, subject: Subject, record: Record) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._subject = subject
        self._lower_is_better = record.lower_is_better
        seed = (record.seed + len(record.trials)) % 2**32  # so that a resume does not draw the first trials again
        self._guided = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_FIRST, multivariate=False, seed=seed)
        self._random = optuna.samplers.RandomSampler(seed)
        self._study = optuna.create_study(
            direction="minimize" if record.lower_is_better else "maximize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        )
        self._trials: list[optuna.Trial] = []
        self._tried: set[str] = set()
        for run in record.trials:
            self._repeat(run.params)
            self.is_behind(run, 0)
            if run.state != "running":
                self.end(run)

    def ask(self) -> Params | None:
        """The next trial's params, or None if all that are possible have been tried. The first are the defaults."""
        if not self._trials:
            return self._repeat({each.switch: False for each in self._subject.dimensions if each.optional})
        for draw in range(_DRAWS):
            self._study.sampler = self._guided if draw < _GUIDED_DRAWS else self._random
            trial = self._study.ask()
            for dimension in self._subject.dimensions:
                dimension.suggest(trial)
            if self._is_new(trial.params):
                return self._add(trial)
            self._study.tell(trial, state=TrialState.FAIL)  # which the sampler passes over
        return None

    def untried(self) -> float:
        """How many trials may yet come, at most."""
        return math.prod(each.size for each in self._subject.dimensions) + 1 - len(self._trials)

    def is_behind(self, run: Run, known: int) -> bool:
        """Take in a trial's scores after the first `known`. Returns whether it is in the worse half at that point.

        Under limits none is, since a score says little until the multipliers have settled.
        """
        if run.costs:
            return False
        trial = self._trials[run.trial]
        behind = False
        for share, score in list(zip(SHARES, run.scores, strict=False))[known:]:
            if score is not None:
                trial.report(score, round(share / SHARES[0]))
                behind = trial.should_prune()
        return behind and run.trial != DEFAULTS

    def end(self, run: Run) -> None:
        """A failed trial counts as one that was stopped, so that the sampler learns to avoid its settings.

        So does one that breaks a limit, with a value by which the sampler prefers those that come closer.
        """
        trial = self._trials[run.trial]
        if over := excess(run.costs):
            trial.report(over if self._lower_is_better else -over, 1)
        if run.state == "finished" and not over:
            self._study.tell(trial, run.score)
        else:
            self._study.tell(trial, state=TrialState.PRUNED)

    def _repeat(self, params: Params) -> Params:
        self._study.enqueue_trial(dict(params))
        trial = self._study.ask()
        if params:
            for dimension in self._subject.dimensions:
                dimension.suggest(trial)
        return self._add(trial)

    def _add(self, trial: optuna.Trial) -> Params:
        self._trials.append(trial)
        self._tried.add(repr(self._subject.choices(trial.params)))
        return trial.params

    def _is_new(self, params: Params) -> bool:
        """Values that are each allowed may be refused together."""
        if repr(self._subject.choices(params)) in self._tried:
            return False
        try:
            self._subject.settings(params)
        except ConfigError:
            return False
        return True
