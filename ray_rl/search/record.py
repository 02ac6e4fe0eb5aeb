"""`search.json`: all that a search has done. A resume needs nothing else, besides the runs' own folders."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ray_rl.core.costs import Cost, excess
from ray_rl.storage.choice import SEARCH_FILE
from ray_rl.storage.files import read_document, write_document, writing

RECORD = SEARCH_FILE
DEFAULTS = 0  # the number of their trial
SHARES = (0.25, 0.5, 1.0)  # of a trial's length, at which it is scored

State = Literal["running", "finished", "stopped early", "out of time", "failed"]


class Run(BaseModel):
    """A trial, or a run that repeats a trial's settings with a new seed."""

    trial: NonNegativeInt
    new_seed: NonNegativeInt | None = None  # which of them, in a run of the confirmation
    params: dict[str, bool | int | float] = {}
    state: State = "running"
    reason: str = ""  # why it failed
    scores: list[FiniteFloat | None] = []  # at each of `SHARES` so far. None where there was nothing to measure yet
    costs: dict[str, Cost] = {}  # that went with the latest score
    steps: NonNegativeInt = 0
    seconds: FiniteFloat = 0.0  # of training
    overhead_s: FiniteFloat = 0.0  # all its other time: starting, evaluating and saving
    share: FiniteFloat = 0.0  # of its length
    met_stop: bool = False
    losses: NonNegativeInt = 0  # how often its process has died

    @property
    def name(self) -> str:
        """Its folder, within the search's."""
        if self.new_seed is None:
            return f"trials/{self.trial:03d}"
        return f"confirmation/{self.trial:03d}_seed{self.new_seed + 1:02d}"

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores and self.state != "failed" else None


class Record(BaseModel):
    subject: dict[str, Any]
    seed: NonNegativeInt
    minutes: PositiveFloat
    trial_s: PositiveFloat  # for how long a trial trains, unless it meets `stop` first
    spent_s: FiniteFloat = 0.0
    metric: str = ""
    lower_is_better: bool = False
    trials: list[Run] = []
    confirmation: list[Run] = []
    winner: NonNegativeInt | None = None  # the trial that is being confirmed, once the search for one is over
    confirmed: PositiveInt | None = None  # the trial that has replaced the defaults in best.yaml

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate(read_document(folder / RECORD, cls))

    def write(self, folder: Path) -> None:
        with writing(folder / RECORD):
            write_document(folder / RECORD, self.model_dump())

    @model_validator(mode="after")
    def _names_only_its_own_trials(self) -> Self:
        numbers = [run.trial for run in self.trials]
        if numbers != list(range(len(numbers))) or not {self.winner, self.confirmed} <= {None, *numbers}:
            raise ValueError("its trials are not numbered in order")
        return self

    @property
    def runs(self) -> list[Run]:
        return self.trials + self.confirmation

    def confirming(self, trial: int) -> list[Run]:
        return [run for run in self.confirmation if run.trial == trial]

    def ranked(self, runs: list[Run]) -> list[Run]:
        """Those that got furthest come first, then those that keep their limits or come closest, then the best, and
        of equals the quickest.
        """
        sign = 1 if self.lower_is_better else -1

        def key(run: Run) -> tuple[float, ...]:
            if run.score is None:
                return (1,)
            return 0, -len(run.scores), excess(run.costs), sign * run.score, run.seconds

        return sorted(runs, key=key)

    def leader(self) -> Run | None:
        """The best trial but the defaults' and a confirmed one. It may be behind them, since one seed can mislead."""
        scored = [run for run in self.trials if run.score is not None and run.trial not in (DEFAULTS, self.confirmed)]
        return self.ranked(scored)[0] if scored else None
