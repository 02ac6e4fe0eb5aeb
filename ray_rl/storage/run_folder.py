"""Writing a run's folder: `run.json`, `metrics.jsonl`, `checkpoints/` and `videos/`. Only its owner does."""

import logging
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_rl.core import Result, VideoResult
from ray_rl.core.errors import CheckpointError, ConfigError, DamagedFile
from ray_rl.storage import checkpoint, metrics, status
from ray_rl.storage.checkpoint import BEST, LATEST, MANIFEST, Checkpoint, ReplayWriter
from ray_rl.storage.files import read_document, write_document, writing
from ray_rl.storage.mirror import Mirror
from ray_rl.storage.ownership import FolderLock
from ray_rl.storage.paths import AnyPath, files_in
from ray_rl.storage.replay_files import StoredChunk
from ray_rl.storage.runs import RUN_FILE, unused
from ray_rl.storage.schemas import Manifest, RunFile

logger = logging.getLogger(__name__)

_NUMBERED = re.compile(rf"(?P<folder>iteration_(?P<iteration>\d+)[^/]*)/{re.escape(MANIFEST)}")


class RunFolder:
    def __init__(self, owner: FolderLock, run_file: RunFile, iteration: int, record_env: Iterable[Any]) -> None:
        """Get the folder ready for the iterations after this one. `record_env` has each pool's setting."""
        self._owner = owner
        path = owner.path
        self.path = path
        self.location: AnyPath = path  # where the run is kept
        self.remote_videos: set[str] = set()  # the names of the run's videos that are not under `path`
        self._unwritten_best: Checkpoint | None = None
        self.closed = False
        for each in record_env:
            video_folder(path, each)  # refused before any setting is stored
        with suppress(DamagedFile):
            read_document(path / RUN_FILE, RunFile)  # refuses a newer format
        with writing(f"to the run folder {path}"):
            status.write_starting(path)
            write_document(path / RUN_FILE, run_file)
            metrics.rewind(path, iteration)
            for partial in [*path.glob("checkpoints/*/.*.part"), *path.glob("videos/.*.part")]:
                partial.unlink()  # left by a kill

    def publish(self, videos: list[VideoResult]) -> None:
        """Make sure that these videos are stored where the run is kept."""

    def flush(self) -> None:
        """Raise unless everything that has been written is where the run is kept."""

    def save(self, saved: Checkpoint, to: AnyPath | None, replay: ReplayWriter | None) -> AnyPath:
        """Write a checkpoint to this path, or among the run's own under its iteration's number.

        After `close` the run may have another owner, so this then replaces none of the run's files.
        """
        if to is None or to.resolve() == self.location.resolve():
            numbered = _numbered(saved.iteration)
            if not self.closed:
                checkpoint.write(saved, self.path / numbered, replay)
                return self.location / numbered
            if _holds(self.location / numbered, saved):
                return self.location / numbered
            to = unused(self.location / numbered)
        elif _is_a_runs(to) and not self._owns(to.parent.parent):
            if _holds(to, saved):
                return to
            raise CheckpointError(f"{to} belongs to a run that this trainer does not own. Save to another folder.")
        if isinstance(to, Path):
            checkpoint.write(saved, to, replay)
            return to
        with tempfile.TemporaryDirectory(prefix="ray_rl_") as staging:
            checkpoint.write(saved, Path(staging), replay)
            Mirror(Path(staging), to).push()
        return to

    def append(self, result: Result) -> None:
        metrics.append(self.path, result)

    def results(self) -> list[Result]:
        return list(metrics.results_in(self.path))

    def read_best(self) -> Checkpoint | None:
        try:
            return checkpoint.read(self.path / BEST) if (self.path / BEST / MANIFEST).exists() else None
        except DamagedFile as error:
            logger.warning("%s The next score will make a new best checkpoint.", error)
            return None

    def numbered(self) -> list[tuple[int, AnyPath]]:
        """The iteration and the folder of each checkpoint that is kept under its number."""
        found = []
        for name in self._checkpoint_files():
            if match := _NUMBERED.fullmatch(name):
                run = self.path if (self.path / LATEST.parent / name).exists() else self.location
                found.append((int(match["iteration"]), run / LATEST.parent / match["folder"]))
        return found

    def replace_best(self, best: Checkpoint) -> None:
        """`write_best` puts it on disk."""
        self._unwritten_best = best

    def keep_aside(self, earlier: Checkpoint) -> AnyPath:
        """Write a former best checkpoint under its iteration's number, and return where that is kept."""
        name = _numbered(earlier.iteration)
        while (self.path / name).exists() or (self.location / name).exists():
            name = name.with_name(f"{name.name}-best")
        checkpoint.write(earlier, self.path / name)
        return self.location / name

    def write_best(self) -> None:
        if self._unwritten_best:
            checkpoint.write(self._unwritten_best, self.path / BEST)
            self._unwritten_best = None

    def write_latest(self, latest: Checkpoint, replay: ReplayWriter | None = None) -> list[StoredChunk]:
        """Returns where the replay now is."""
        chunks = checkpoint.write(replace(latest, score=None), self.path / LATEST, replay)
        self.write_best()
        return chunks

    def close(self) -> None:
        self.closed = True

    def _checkpoint_files(self) -> set[str]:
        return set(files_in(self.path / LATEST.parent))

    def _owns(self, run: AnyPath) -> bool:
        return not self.closed and run.resolve() == self.location.resolve()


def _numbered(iteration: int) -> Path:
    return LATEST.with_name(f"iteration_{iteration:06d}")


def _is_a_runs(folder: AnyPath) -> bool:
    """Whether the folder is one that a run keeps its own checkpoints in."""
    taken = folder.name in (LATEST.name, BEST.name) or (folder.name.startswith("iteration_") and folder.exists())
    return taken and (folder.parent.parent / RUN_FILE).exists()


def _holds(folder: AnyPath, saved: Checkpoint) -> bool:
    """Whether the checkpoint in this folder was made by the same settings and counters, which include the time."""
    with suppress(DamagedFile):
        manifest = read_document(folder / MANIFEST, Manifest)
        return (manifest["settings"], manifest["progress"]) == (saved.settings, saved.progress)
    return False


def video_folder(run: Path, record_env: bool | str | None) -> Path:
    if isinstance(record_env, str) and "://" in record_env:
        raise ConfigError(
            "record_env should be a folder. Under a run_dir that is a URI, give a relative one.", "record_env"
        )
    path = run / (Path(record_env).expanduser() if isinstance(record_env, str) else "videos")
    if record_env and path.exists() and not path.is_dir():
        raise ConfigError(f"record_env names {path}, which is not a folder.", "record_env")
    return path
