"""Which checkpoint a path gives as a policy, and why. To go on with a run, `checkpoint.locate` gives its latest."""

import logging
from dataclasses import dataclass, field
from typing import Any

from ray_rl.core.costs import Costs, costs_in_words, excess, is_surely_broken
from ray_rl.core.errors import DamagedFile
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import BEST, LATEST, MANIFEST, Checkpoint
from ray_rl.storage.files import read_document
from ray_rl.storage.paths import AnyPath, path_to_read
from ray_rl.storage.schemas import Manifest, Score

logger = logging.getLogger(__name__)

SEARCH_FILE = "search.json"

_UNCONFIRMED = "unconfirmed"


@dataclass(frozen=True)
class Choice:
    folder: AnyPath  # the checkpoint's
    iteration: int
    reason: str = ""  # why a run's folder gives this one. Empty if the path named the checkpoint itself
    confirmed: Score | None = None  # its score on episodes that had no part in choosing it
    is_notable: bool = False  # it is older than the run's latest, or stands in for a damaged one
    costs: Costs = field(default_factory=dict)  # those of its score, or without one, of training's latest episodes

    def __str__(self) -> str:
        reason = f", {self.reason}" if self.reason else ""
        limits = f". {self.limits_in_words}" if self.costs else ""
        return f"{self.folder} (iteration {self.iteration}){reason}{limits}"

    @property
    def breaks_limits(self) -> bool:
        return bool(excess(self.costs))

    @property
    def limits_in_words(self) -> str:
        """Sentences without their last full stop. Empty for a run that has no limits."""
        if not self.costs:
            return ""
        if not self.confirmed:
            return f"In the run's results, {costs_in_words(self.costs)}"
        costs = f"On fresh episodes, {costs_in_words(self.costs)}"
        if any(map(is_surely_broken, self.costs.values())):
            return f"The run found no policy that keeps its limits, and this one comes closest. {costs}"
        return costs


def choose(path: str | AnyPath) -> Choice:
    """A run's folder gives its best checkpoint, or without `confirm_best` its latest. Only manifests are read."""
    run = path_to_read(path)
    if run.is_file() or not any((run / name / MANIFEST).is_file() for name in (LATEST, BEST)):
        folder = checkpoint.locate(run)
        manifest = read_document(folder / MANIFEST, Manifest)
        return _choice(folder, manifest)

    has_latest = (run / LATEST / MANIFEST).is_file()
    latest = read_document(run / (LATEST if has_latest else BEST) / MANIFEST, Manifest)  # a lone best is the newest
    if (run / SEARCH_FILE).is_file():  # a search leaves one checkpoint
        confirmed = _confirmed(latest)
        score = score_in_words(confirmed) if confirmed else _UNCONFIRMED
        reason = f"from the search's best run with the settings that it kept: {score}"
        return _choice(run / (LATEST if has_latest else BEST), latest, reason)
    if has_latest and not latest["settings"]["confirm_best"]:
        return _choice(run / LATEST, latest, "the run's latest, since its confirm_best is false")
    if not (run / BEST / MANIFEST).is_file():
        return _choice(run / LATEST, latest, f"the run's latest: {_UNCONFIRMED}")
    try:
        best = read_document(run / BEST / MANIFEST, Manifest)
    except DamagedFile:
        return _latest_for_damaged_best(run)
    confirmed = _confirmed(best)
    reason = f"the run's best: {score_in_words(confirmed) if confirmed else _UNCONFIRMED}"
    return _choice(run / BEST, best, reason, is_notable=_iteration(best) < _iteration(latest))


def chosen_settings(path: str | AnyPath) -> dict[str, Any]:
    """The stored settings of the checkpoint that a path gives. Its arrays are not read."""
    return read_document(choose(path).folder / MANIFEST, Manifest)["settings"]


def read_chosen(path: str | AnyPath, policy_id: str | None = None) -> tuple[Checkpoint, Choice]:
    """The checkpoint that a path gives as a policy. Which one a run's folder gave is logged."""
    saved, choice = read_quietly(path, policy_id)
    if choice.reason:
        logger.log(logging.WARNING if choice.is_notable or choice.breaks_limits else logging.INFO, "Using %s.", choice)
    return saved, choice


def read_quietly(path: str | AnyPath, policy_id: str | None = None) -> tuple[Checkpoint, Choice]:
    """A run's latest stands in for a best that is damaged, or that is older than the snapshot `policy_id`."""
    choice = choose(path)
    run = choice.folder.parent.parent
    if not (choice.reason and choice.folder.name == BEST.name and (run / LATEST / MANIFEST).is_file()):
        return checkpoint.read(choice.folder), choice
    try:
        saved = checkpoint.read(choice.folder)
    except DamagedFile:
        return checkpoint.read(run / LATEST), _latest_for_damaged_best(run)
    if policy_id is None or policy_id in saved.policies | saved.pool:
        return saved, choice
    latest = checkpoint.read(run / LATEST)
    return latest, Choice(run / LATEST, latest.iteration, f"the run's latest, since its best has no {policy_id!r}")


def score_in_words(confirmed: Score) -> str:
    name = confirmed["metric"].removeprefix("evaluation/").removeprefix("env_runners/")
    fresh = confirmed["confirmation"]
    interval = f"95% interval {fresh['low']:.4g} to {fresh['high']:.4g}"
    return f"{name} {confirmed['value']:.4g} ({interval}), confirmed on {fresh['episodes']} fresh episodes"


def _latest_for_damaged_best(run: AnyPath) -> Choice:
    reason = f"the run's latest, since its best is damaged: {_UNCONFIRMED}"
    return _choice(run / LATEST, read_document(run / LATEST / MANIFEST, Manifest), reason, is_notable=True)


def _choice(folder: AnyPath, manifest: Manifest, reason: str = "", *, is_notable: bool = False) -> Choice:
    return Choice(folder, _iteration(manifest), reason, _confirmed(manifest), is_notable, _costs(manifest))


def _costs(manifest: Manifest) -> Costs:
    return (manifest["score"] or manifest).get("costs", {})


def _iteration(manifest: Manifest) -> int:
    return manifest["progress"]["iteration"]


def _confirmed(manifest: Manifest) -> Score | None:
    score = manifest["score"]
    return score if score and "confirmation" in score else None
