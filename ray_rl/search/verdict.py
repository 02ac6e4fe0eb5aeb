"""What a search has found. Only the confirmation's scores count, since the trials' own chose the winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from ray_rl.core.costs import Cost, costs_in_words, excess, overshoot
from ray_rl.core.intervals import Interval, student_interval
from ray_rl.search.record import DEFAULTS, Record, Run

_KEPT = "The defaults are kept."
_GO_ON = "To go on, resume with more --minutes."
_LEAST_SEEDS = 2  # that give an interval

Seeds = list[tuple[Run, Run]]  # two trials' runs, for each new seed that both have finished


@dataclass(frozen=True)
class Verdict:
    kept: Run  # the trial whose settings are left in best.yaml
    sentence: str
    winner: Run | None  # the trial that the sentence weighs against the defaults
    seeds: Seeds  # the winner's and the defaults'

    @classmethod
    def of(cls, record: Record) -> Self | None:
        """None if no run has finished that could give a policy."""
        if not record.trials:
            return None
        defaults = record.trials[DEFAULTS]
        winner = record.leader() if record.winner is None else record.trials[record.winner]
        if record.confirmed is not None:
            winner, sentence = _after_a_resume(record, record.trials[record.confirmed], winner)
            kept = winner
        elif winner is None:
            kept, sentence = defaults, f"No other trial gave a score. {_KEPT}"
        else:
            wins, sentence = _judged(record, winner, defaults)
            kept = winner if wins else defaults
            if not wins:
                sentence += f" {_KEPT}{_advice(record, winner)}"
        seeds = _finished_seeds(record, winner, defaults) if winner else []
        return cls(kept, sentence, winner, seeds) if finished_runs(record, kept) else None

    def enter_in(self, record: Record) -> None:
        """So that a resume knows what it has to beat."""
        record.confirmed = None if self.kept.trial == DEFAULTS else self.kept.trial


def finished_runs(record: Record, trial: Run) -> list[Run]:
    """The confirmation's runs of these settings, or without any, the trial itself."""
    confirming = [run for run in record.confirming(trial.trial) if run.state == "finished"]
    return confirming or ([trial] if trial.state == "finished" else [])


def difference(seeds: Seeds) -> Interval:
    """The winner's score less its rival's. A seed's two runs play the same episodes."""
    return student_interval([_score(winner) - _score(defaults) for winner, defaults in seeds])


def mean_costs(runs: Sequence[Run]) -> dict[str, Cost]:
    """Over runs with the same settings."""
    costs = {}
    for key, cost in runs[0].costs.items():
        costs[key] = Cost(limit=cost["limit"], value=fmean(run.costs[key]["value"] for run in runs if key in run.costs))
    return costs


def metric_in_words(record: Record) -> str:
    name = record.metric.removeprefix("evaluation/env_runners/")
    return f"{name} (lower is better)" if record.lower_is_better else name


def in_words(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


def _finished_seeds(record: Record, winner: Run, rival: Run) -> Seeds:
    pairs = zip(record.confirming(winner.trial), record.confirming(rival.trial), strict=False)
    return [pair for pair in pairs if all(run.state == "finished" for run in pair)]


def _after_a_resume(record: Record, confirmed: Run, challenger: Run | None) -> tuple[Run, str]:
    """A confirmed trial stays until another beats both it and the defaults on new seeds."""
    defaults = record.trials[DEFAULTS]
    still_wins, standing = _judged(record, confirmed, defaults)
    if challenger is None or challenger is confirmed:
        return confirmed, standing if still_wins else f"{standing} It was confirmed earlier, and is kept."
    beats_defaults, against_defaults = _judged(record, challenger, defaults)
    beats_confirmed, against_confirmed = _judged(record, challenger, confirmed)
    if beats_defaults and beats_confirmed:
        return challenger, f"{against_defaults} {against_confirmed}"
    why = against_defaults if beats_confirmed else against_confirmed
    kept = f"Trial {confirmed.trial}, which was confirmed earlier, is kept."
    return confirmed, f"{standing} {why} {kept}{_advice(record, challenger)}"


def _judged(record: Record, winner: Run, rival: Run) -> tuple[bool, str]:
    """Whether the winner takes its rival's place, and why."""
    name = f"Trial {winner.trial}"
    other = _name(rival)
    own = record.confirming(winner.trial)
    finished = [run for run in own if run.state == "finished"]
    failures = [run for run in own if run.state == "failed"]
    of_rival = [run for run in record.runs if run.trial == rival.trial and run.state != "running"]
    rival_failures = [run for run in of_rival if run.state == "failed"]
    if finished and excess(costs := mean_costs(finished)):
        return False, f"{name} cannot win, since on {len(finished)} new seeds {costs_in_words(costs)}."
    if finished and len(failures) < len(finished) and 2 * len(rival_failures) > len(of_rival):
        mean = in_words(fmean(map(_score, finished)))
        return True, (
            f"{name} wins, with {metric_in_words(record)} {mean} on {len(finished)} new seeds. {other.capitalize()} "
            f"failed in {len(rival_failures)} of {len(of_rival)} runs: {_reason(rival_failures[0])}"
        )
    if len(failures) > len(rival_failures):
        seeds_failed = f"{len(failures)} of {len(own)} new seeds"
        return False, f"{name} was tried again, but failed on {seeds_failed}: {_reason(failures[0])}"
    seeds = _finished_seeds(record, winner, rival)
    if len(seeds) < _LEAST_SEEDS:
        return False, _unconfirmed(record, winner, rival)

    gain = difference(seeds)
    means = [in_words(fmean(map(_score, runs))) for runs in zip(*seeds, strict=True)]
    numbers = (
        f"{metric_in_words(record)} {means[0]} against {means[1]} on {len(seeds)} new seeds, a difference of "
        f"{in_words(gain.mean)} (95% interval {in_words(gain.low)} to {in_words(gain.high)})"
    )
    theirs = mean_costs([run for _, run in seeds])
    saving = student_interval([overshoot(rivals.costs) - overshoot(ours.costs) for ours, rivals in seeds])
    if excess(theirs) and saving.low > 0:
        return (
            True,
            f"{name} wins, since it keeps the limits. With {other}, {costs_in_words(theirs)}. It has {numbers}.",
        )
    if not _is_a_gain(record, gain.mean):
        return False, f"{name} does not beat {other}: {numbers}."
    if gain.excludes_zero:
        return True, f"{name} beats {other}: {numbers}."
    return False, f"{name} does not beat {other} by more than luck could: {numbers}."


def _unconfirmed(record: Record, winner: Run, rival: Run) -> str:
    name = f"Trial {winner.trial}"
    if winner.score is None or rival.score is None:
        return f"{name} could not be compared with {_name(rival)} in the time."
    scores = f"{metric_in_words(record)} {in_words(winner.score)} against {in_words(rival.score)}"
    if _is_a_gain(record, winner.score - rival.score):
        return f"{name} led {_name(rival)} on one seed, with {scores}, but could not be confirmed in the time."
    return f"{name} scored no better than {_name(rival)} on one seed, with {scores}, and time ran out for more seeds."


def _advice(record: Record, winner: Run) -> str:
    has_failed = any(run.state == "failed" for run in record.confirming(winner.trial))
    lacks_seeds = len(_finished_seeds(record, winner, record.trials[DEFAULTS])) < _LEAST_SEEDS
    return f" {_GO_ON}" if lacks_seeds and not has_failed else ""


def _is_a_gain(record: Record, change: float) -> bool:
    return change < 0 if record.lower_is_better else change > 0


def _name(trial: Run) -> str:
    return "the defaults" if trial.trial == DEFAULTS else f"trial {trial.trial}"


def _score(run: Run) -> float:
    assert run.score is not None
    return run.score


def _reason(run: Run) -> str:
    return run.reason.rstrip(".") + "."
