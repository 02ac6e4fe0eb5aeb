"""What a search has found. Only the confirmation's scores count, since the trials' own chose the winner."""

from dataclasses import dataclass
from statistics import fmean
from typing import Self

from ray_rl.core.intervals import Interval, student_interval
from ray_rl.search.record import DEFAULTS, Record, Run

_KEPT = "The defaults are kept."


@dataclass(frozen=True)
class Verdict:
    kept: Run  # the trial whose settings are left in best.yaml
    sentence: str
    seeds: list[tuple[Run, Run]]  # the winner's run and the defaults', for each new seed that both have finished

    @classmethod
    def of(cls, record: Record) -> Self | None:
        """None if no run has finished that could give a policy."""
        if not record.trials:
            return None
        defaults = record.trials[DEFAULTS]
        winner = record.leader() if record.winner is None else record.trials[record.winner]
        if winner is None:
            kept, sentence, seeds = defaults, f"No other trial gave a score. {_KEPT}", []
        else:
            seeds = _finished_seeds(record, winner)
            wins, sentence = _judged(record, winner, seeds)
            kept = winner if wins else defaults
        return cls(kept, sentence, seeds) if finished_runs(record, kept) else None


def finished_runs(record: Record, trial: Run) -> list[Run]:
    """The confirmation's runs of these settings, or without any, the trial itself."""
    confirming = [run for run in record.confirming(trial.trial) if run.state == "finished"]
    return confirming or ([trial] if trial.state == "finished" else [])


def difference(seeds: list[tuple[Run, Run]]) -> Interval:
    """The winner's score less the defaults'. A seed's two runs play the same episodes."""
    return student_interval([_score(winner) - _score(defaults) for winner, defaults in seeds])


def metric_in_words(record: Record) -> str:
    name = record.metric.removeprefix("evaluation/env_runners/")
    return f"{name} (lower is better)" if record.lower_is_better else name


def in_words(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


def _finished_seeds(record: Record, winner: Run) -> list[tuple[Run, Run]]:
    pairs = zip(record.confirming(winner.trial), record.confirming(DEFAULTS), strict=False)
    return [pair for pair in pairs if all(run.state == "finished" for run in pair)]


def _judged(record: Record, winner: Run, seeds: list[tuple[Run, Run]]) -> tuple[bool, str]:
    """Whether the winner takes the defaults' place, and why."""
    name = f"Trial {winner.trial}"
    own = record.confirming(winner.trial)
    finished = [run for run in own if run.state == "finished"]
    failures = [run for run in own if run.state == "failed"]
    of_defaults = [run for run in record.runs if run.trial == DEFAULTS and run.state != "running"]
    defaults_failures = [run for run in of_defaults if run.state == "failed"]
    if finished and len(failures) < len(finished) and 2 * len(defaults_failures) > len(of_defaults):
        mean = in_words(fmean(map(_score, finished)))
        return True, (
            f"{name} is kept, with {metric_in_words(record)} {mean} on {len(finished)} new seeds. The defaults failed "
            f"in {len(defaults_failures)} of {len(of_defaults)} runs: {_reason(defaults_failures[0])}"
        )
    if len(failures) > len(defaults_failures):
        seeds_failed = f"{len(failures)} of {len(own)} new seeds"
        return False, f"{name} led, but failed on {seeds_failed}: {_reason(failures[0])} {_KEPT}"
    if len(seeds) < 2:
        return False, f"{name} could not be confirmed in the time. {_KEPT} To go on, resume with more --minutes."

    gain = difference(seeds)
    means = [in_words(fmean(map(_score, runs))) for runs in zip(*seeds, strict=True)]
    numbers = (
        f"{metric_in_words(record)} {means[0]} against {means[1]} on {len(seeds)} new seeds, a difference of "
        f"{in_words(gain.mean)} (95% interval {in_words(gain.low)} to {in_words(gain.high)})"
    )
    is_ahead = gain.mean < 0 if record.lower_is_better else gain.mean > 0
    if is_ahead and gain.excludes_zero:
        return True, f"{name} beats the defaults: {numbers}."
    if is_ahead:
        return False, f"{name} does not beat the defaults by more than luck could: {numbers}. {_KEPT}"
    return False, f"{name} does not beat the defaults: {numbers}. {_KEPT}"


def _score(run: Run) -> float:
    assert run.score is not None
    return run.score


def _reason(run: Run) -> str:
    return run.reason.rstrip(".") + "."
