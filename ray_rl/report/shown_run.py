"""What a page is told of one run, and reading that from the run's folder.

A run keeps its `History` in `summary.json`, so that a page of many long runs need not read all their results.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ray_rl.config.secrets import hide
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.report.history import MOST_POINTS, MOST_VIDEOS, History
from ray_rl.report.names import as_text, readable, settings_as_text
from ray_rl.report.thinning import Point, thinned
from ray_rl.report.videos import RunVideos, folders_outside
from ray_rl.storage import status
from ray_rl.storage.checkpoint import BEST, LATEST, MANIFEST
from ray_rl.storage.choice import choose
from ray_rl.storage.files import read_document, write_document
from ray_rl.storage.links import is_inside, refuse_links_out
from ray_rl.storage.metrics import METRICS, results_in
from ray_rl.storage.origin import is_own
from ray_rl.storage.runs import RUN_FILE
from ray_rl.storage.schemas import RunFile, SummaryFile

SUMMARY = "summary.json"
_POINTS_IN_ALL = 6000  # over all of a page's runs
_FEWEST_POINTS = 40  # of each run
_MAY_ADAPT = ("lr", "gamma")  # left out, these follow the task, so `used` has no value for them
_DEEPEST = 3  # folders below one that is given


@dataclass
class StoredRun:
    folder: Path
    run_file: RunFile
    history: dict[str, Any]  # from `History.to_json`

    @classmethod
    def read(cls, folder: Path) -> "StoredRun":
        refuse_links_out(folder)
        run_file = read_document(folder / RUN_FILE, RunFile)
        with suppress(CheckpointError):
            summary = read_document(folder / SUMMARY, SummaryFile)
            if summary["metrics"] == stamp(folder / METRICS) or status.read(folder, done=False)["state"] == "running":
                return cls(folder, run_file, summary["history"])
        return cls(folder, run_file, history_of(folder, run_file).to_json())

    def videos(self) -> RunVideos:
        if not is_own(self.run_file, self.folder):
            return RunVideos(self.folder)
        return RunVideos(self.folder, folders_outside(self.folder, self.run_file["settings"]))

    def status(self) -> status.Status:
        return status.read(self.folder, done=self.history["done"])

    def shown(self, locate: Callable[[str], Point], runs: int = 1) -> dict[str, Any]:
        """`locate` is from `locator`. The more `runs` share the page, the fewer points each has."""
        history = dict(self.history)
        most = min(max(_POINTS_IN_ALL // runs, _FEWEST_POINTS), MOST_POINTS)
        if most < MOST_POINTS:
            history["training"] = thinned(history["training"], most)
            history["evaluation"] = thinned(history["evaluation"], most)
            history["videos"] = thinned(history["videos"], min(most, MOST_VIDEOS))
            history["metrics"] = {name: _each_thinned(pools, most) for name, pools in history["metrics"].items()}
        history["videos"] = _located(history["videos"], locate)
        history["multi_agent"] = self.run_file["multi_agent"]
        given = settings_as_text(self.run_file["settings"])
        used = {key: as_text(value) for key, value in readable(self.run_file["used"]).items()}
        adaptive = [name for name in _MAY_ADAPT if name not in used and self._is_left_to_a_learner(name)]
        used |= dict.fromkeys(adaptive, "adaptive")
        return history | {"settings": given | used, "defaulted": list(used), "adaptive": adaptive}

    def _is_left_to_a_learner(self, name: str) -> bool:
        """Whether a policy's learner reports a value for this setting, which neither the run nor the policy gave."""
        settings = self.run_file["settings"]
        if settings.get(name) is not None or not self.history["training"]:
            return False
        entries = settings["multiagent"]["policies"] or {}
        learners = self.history["training"][-1].get("learners", {})
        return any(name in own and entries.get(policy, {}).get(name) is None for policy, own in learners.items())


def _each_thinned(series: dict[str, list[Point]], most: int) -> dict[str, list[Point]]:
    return {name: thinned(points, most) for name, points in series.items()}


def _located(points: list[Point], locate: Callable[[str], Point]) -> list[Point]:
    """The points that still have a video, with each video's addresses in place of its path."""
    located = []
    for point in points:
        clips = []
        for clip in point["clips"]:
            if addresses := locate(clip["path"]):
                clips.append({key: value for key, value in clip.items() if key != "path"} | addresses)
        if clips:
            located.append(point | {"clips": clips})
    return located


class GivenCheckpoint:
    """The one that stands for a run as a policy. It is looked up again only when a manifest has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: list[list[int]] = [[], []]
        self._shown: dict[str, Any] | None = None

    def shown(self) -> dict[str, Any] | None:
        """With its score on fresh episodes. None until the run has a checkpoint."""
        stamps = [stamp(self._folder / name / MANIFEST) for name in (BEST, LATEST)]
        if stamps != self._stamps:
            self._shown = self._read()
            self._stamps = stamps
        return self._shown

    def _read(self) -> dict[str, Any] | None:
        try:
            choice = choose(self._folder)
        except CheckpointError:
            return None
        if not is_inside(Path(str(choice.folder), MANIFEST), self._folder):
            return None
        return {
            "name": choice.folder.name,
            "iteration": choice.iteration,
            "reason": choice.reason,
            "confirmed": choice.confirmed,
            "limits": choice.limits_in_words,
            "breaks_limits": choice.breaks_limits,
        }


def history_of(folder: Path, run_file: RunFile) -> History:
    history = History(run_file["settings"]["stop"])
    for result in results_in(folder):
        history.add(result)
    return history


def write_summary(folder: Path, history: dict[str, Any], metrics: list[int]) -> None:
    """`metrics` is the `stamp` that the results had when they were those of `history`."""
    write_document(folder / SUMMARY, {"metrics": metrics, "history": history}, durable=False)


def stamp(path: Path) -> list[int]:
    """What changes when a file does."""
    with suppress(FileNotFoundError, NotADirectoryError):
        found = path.stat()
        return [found.st_size, found.st_mtime_ns]
    return []


def locator(videos: RunVideos, addresses: Callable[[Path], Point]) -> Callable[[str], Point]:
    """From a video's path in a result to its `addresses`: its "url" and its "trace". To nothing if it has gone."""

    @cache
    def locate(path: str) -> Point:
        video = videos.find(path)
        return addresses(video) if video else {}

    return locate


def runs_under(place: str) -> list[Path]:
    """The run in this folder, or those below it."""
    if "://" in place:
        raise ConfigError(f"{hide(place)} is not on this machine. Copy it here; a run's own page comes with it.")
    root = Path(place).expanduser().resolve()
    if not root.exists():
        raise ConfigError(f"there is no run in {place}: no such path.")
    if (root / RUN_FILE).exists():
        return [root]
    found = []
    for path, folders, files in os.walk(root, followlinks=True):  # which passes over a folder that is deleted meanwhile
        folder = Path(path)
        if RUN_FILE in files:
            found.append(folder)
        if len(folder.relative_to(root).parts) == _DEEPEST:
            folders.clear()
    return sorted(found)


def named(folders: list[Path]) -> tuple[str, dict[str, Path]]:
    """A title for the page of these runs, and each once, by a name of its own."""
    root = Path(os.path.commonpath([folder.parent for folder in folders]))
    names = {folder.relative_to(root).as_posix(): folder for folder in folders}
    if len(names) == 1:
        return next(iter(names)), names
    return f"{len(names)} runs in {root.name or root}", names
