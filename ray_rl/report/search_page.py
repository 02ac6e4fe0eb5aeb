"""The page of a search: its verdict, the winner against the defaults, and the trials in the search's own order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_rl.report import template
from ray_rl.report.comparison_page import ShownComparison
from ray_rl.report.names import as_text
from ray_rl.report.page import PAGE
from ray_rl.report.toward_stop import number


@dataclass(frozen=True)
class ShownTrial:
    name: str
    folder: Path | None  # its run's
    settings: Mapping[str, Any]  # those that were searched
    score: float  # NaN if it has none
    curve: Sequence[tuple[float, float]]  # each share of its length at which it was scored, with the score
    steps: int
    seconds: float
    state: str
    reason: str = ""


@dataclass(frozen=True)
class ShownSearch:
    title: str
    verdict: str
    metric: str  # that the scores are of
    winner: str | None  # a trial's name, as are the next two
    kept: str | None  # whose settings are in `best.yaml`
    defaults: str
    confirmation: ShownComparison | None  # with a scenario for each new seed
    best_settings: str  # the text of `best.yaml`
    trials: Sequence[ShownTrial]  # the best first
    notes: Sequence[str] = ()


def write_search_page(path: Path, search: ShownSearch) -> None:
    data = vars(search) | {
        "confirmation": search.confirmation and search.confirmation.to_json(path.parent),
        "trials": [_trial(trial, path.parent) for trial in search.trials],
    }
    template.write(path, "search", search.title, data)


def _trial(trial: ShownTrial, beside: Path) -> dict[str, Any]:
    page = None
    if trial.folder and template.is_unedited(trial.folder / PAGE, "runs"):
        page = template.address(beside, trial.folder / PAGE)
    return {
        "name": trial.name,
        "page": page,
        "settings": {name: as_text(value) for name, value in trial.settings.items()},
        "score": number(float(trial.score)),
        "curve": [[float(share), number(float(score))] for share, score in trial.curve],
        "steps": int(trial.steps),
        "seconds": number(float(trial.seconds)),
        "state": trial.state,
        "reason": trial.reason,
    }
