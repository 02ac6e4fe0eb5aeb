"""Which checkpoint a path gives as a policy, and why. To go on with a run, `checkpoint.locate` gives its latest."""

import logging
from dataclasses import dataclass

from ray_rl.core.errors import DamagedFile
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import BEST, LATEST, MANIFEST, Checkpoint
from ray_rl.storage.files import read_document
from ray_rl.storage.paths import AnyPath, path_to_read
from ray_rl.storage.schemas import Manifest, Score

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    folder: AnyPath  # the checkpoint's
    iteration: int
    reason: str = ""  # why a run's folder gives this one. Empty if the path named the checkpoint itself
    confirmed: Score | None = None  # its score on episodes that had no part in choosing it
    is_earlier: bool = False  # than the run's latest

    def __str__(self) -> str:
        reason = f", {self.reason}" if self.reason else ""
        return f"{self.folder} (iteration {self.iteration}){reason}"


def choose(path: str | AnyPath) -> Choice:
    """A run's folder gives its best checkpoint, or without `confirm_best` its latest. Only manifests are read."""
    run = path_to_read(path)
    if run.is_file() or not any((run / name / MANIFEST).is_file() for name in (LATEST, BEST)):
        folder = checkpoint.locate(run)
        manifest = read_document(folder / MANIFEST, Manifest)
        return Choice(folder, _iteration(manifest), confirmed=_confirmed(manifest))

    latest = _if_whole(run / LATEST)
    best = _if_whole(run / BEST)
    if best and (latest is None or latest["settings"].get("confirm_best")):
        confirmed = _confirmed(best)
        standing = score_in_words(confirmed) if confirmed else "not confirmed on fresh episodes"
        is_earlier = latest is not None and _iteration(best) < _iteration(latest)
        return Choice(run / BEST, _iteration(best), f"the run's best: {standing}", confirmed, is_earlier)

    latest = latest or read_document(checkpoint.locate(run) / MANIFEST, Manifest)  # which says what is wrong with it
    if latest["settings"].get("confirm_best"):
        cause = "it has no best that can be read, so this is not confirmed"
    else:
        cause = "its confirm_best is false"
    return Choice(run / LATEST, _iteration(latest), f"the run's latest: {cause}")


def read_chosen(path: str | AnyPath) -> tuple[Checkpoint, Choice]:
    """The checkpoint that a path gives as a policy. A run folder's is logged: as a warning, if it is not the newest."""
    choice = choose(path)
    saved = checkpoint.read(choice.folder)
    if choice.reason:
        logger.log(logging.WARNING if choice.is_earlier else logging.INFO, "Using %s.", choice)
    return saved, choice


def score_in_words(confirmed: Score) -> str:
    name = confirmed["metric"].removeprefix("evaluation/").removeprefix("env_runners/")
    fresh = confirmed["confirmation"]
    interval = f"95% interval {fresh['low']:.4g} to {fresh['high']:.4g}"
    return f"{name} {confirmed['value']:.4g} ({interval}), confirmed on {fresh['episodes']} fresh episodes"


def _if_whole(folder: AnyPath) -> Manifest | None:
    try:
        return read_document(folder / MANIFEST, Manifest)
    except DamagedFile:
        return None


def _iteration(manifest: Manifest) -> int:
    return manifest["progress"]["iteration"]


def _confirmed(manifest: Manifest) -> Score | None:
    score = manifest["score"]
    return score if score and "confirmation" in score else None
