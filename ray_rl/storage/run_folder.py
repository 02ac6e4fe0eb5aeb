"""A run's folder: `run.json`, `metrics.jsonl`, `checkpoints/` and `videos/`. One process writes it at a time."""

import json
import math
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout

from ray_rl.config.stored import to_json
from ray_rl.core import Result, VideoResult
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import BEST, LATEST, MANIFEST, Checkpoint, ReplayChunk
from ray_rl.storage.files import read_document, write_atomically, write_document
from ray_rl.storage.mirror import Mirror
from ray_rl.storage.paths import AnyPath, path_to_write

RUN_FILE, METRICS, TENSORBOARD = "run.json", "metrics.jsonl", "tensorboard"
DEFAULT_ROOT = Path("runs")


def results_in(run: Path) -> Iterator[Result]:
    """The results in a run's folder, without a last line that is still being written."""
    if (run / METRICS).exists():
        with (run / METRICS).open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    yield from [json.loads(line)] if line.endswith(b"\n") else ()
                except (ValueError, RecursionError):
                    raise CheckpointError(f"{run / METRICS} is damaged at line {number}.") from None


def newest_run(env: Any) -> Path | None:
    """The last-written run under `runs/` of this env; None means of any."""
    runs = [path.parent for path in _default_root().glob(f"*/{RUN_FILE}") if (path.parent / METRICS).exists()]
    runs.sort(key=lambda run: (run / METRICS).stat().st_mtime, reverse=True)
    of_env = (run for run in runs if env is None or read_document(run / RUN_FILE)["settings"]["env"] == to_json(env))
    return next(of_env, None)


def dated(algorithm: str, env: str) -> Path:
    """The folder of a run that has no `run_dir`."""
    name = re.sub(r"[^\w.-]+", "-", f"{algorithm.rpartition(':')[2]}_{env.rpartition(':')[2]}").strip("-")
    return _default_root() / f"{name}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"


def refuse_taken(path: AnyPath) -> None:
    if (path / METRICS).exists() or (path / "checkpoints").exists():
        raise ConfigError(
            f"{path} already holds a run. Go on with it using --resume (resume=True), or choose another run_dir.",
            "run_dir",
        )


class RunFolder:
    def __init__(self, path: Path, settings: dict[str, Any], iteration: int, record_env: Iterable[Any]) -> None:
        """Lock the folder, and get it ready for the iterations after this one. `record_env` has each pool's setting."""
        self.path = path
        self.location: AnyPath = path  # where the run is kept
        self.remote_videos: set[str] = set()  # the names of the run's videos that are not under `path`
        self._best_score: dict[str, Any] | None = None
        self._unwritten_best: Checkpoint | None = None
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(path / ".lock", thread_local=False)
            self._lock.acquire(timeout=0)
        except Timeout:
            raise ConfigError(f"{path} is in use by a run that is still going.", "run_dir") from None
        except OSError as error:
            raise ConfigError(f"cannot write to the run folder {path}: {error.strerror}.", "run_dir") from None
        with ExitStack() as on_error:
            on_error.callback(self._lock.release)
            for each in record_env:
                video_folder(path, each)  # refused before any setting is stored
            if (path / RUN_FILE).exists():
                read_document(path / RUN_FILE)  # refuses a newer format
            write_document(path / RUN_FILE, {"settings": settings})
            if (path / BEST / MANIFEST).exists():
                self._best_score = read_document(path / BEST / MANIFEST).get("score")
            self._rewind(iteration)
            for partial in [*path.glob("checkpoints/*/.*.part"), *path.glob("videos/.*.part")]:
                partial.unlink()  # left by a kill
            on_error.pop_all()

    def publish(self, videos: list[VideoResult]) -> None:
        """Make sure that these videos are stored where the run is kept."""

    def flush(self) -> None:
        """Raise unless everything that has been written is where the run is kept."""

    def save(self, saved: Checkpoint, to: AnyPath | None, replay: Iterable[ReplayChunk]) -> AnyPath:
        """Write a checkpoint to this path, or among the run's own under its iteration's number."""
        if to is None or to.resolve() == self.location.resolve():
            to = self.numbered(saved.iteration)
            checkpoint.write(saved, to, replay)
            return self.location / to.relative_to(self.path)
        if isinstance(to, Path):
            checkpoint.write(saved, to, replay)
            return to
        with tempfile.TemporaryDirectory(prefix="ray_rl_") as staging:
            checkpoint.write(saved, Path(staging), replay)
            mirror = Mirror(Path(staging), to)
            mirror.track(filter(checkpoint.is_arrays, to.files()))
            mirror.push()
        return to

    def append(self, result: Result) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(_without_nan(result), allow_nan=False) + "\n")

    def offer_best(self, candidate: Checkpoint, metric: str, value: float) -> None:
        """Keep `candidate` unless a better score by the same metric is known. `write_best` puts it on disk."""
        best = self._best_score
        if math.isfinite(value) and (best is None or best["metric"] != metric or value >= best["value"]):
            if best and best["metric"] != metric:  # the two cannot be compared, so both are kept
                self.write_best()
                earlier = checkpoint.read(self.path / BEST)
                checkpoint.write(earlier, self.numbered(earlier.iteration))
            self._best_score = {"metric": metric, "value": value}
            self._unwritten_best = replace(candidate, score=self._best_score)

    def numbered(self, iteration: int) -> Path:
        return self.path / LATEST.with_name(f"iteration_{iteration:06d}")

    def write_best(self) -> None:
        if self._unwritten_best:
            checkpoint.write(self._unwritten_best, self.path / BEST)
            self._unwritten_best = None

    def write_latest(self, latest: Checkpoint, replay: Iterable[ReplayChunk] = ()) -> None:
        checkpoint.write(latest, self.path / LATEST, replay)
        self.write_best()

    def close(self) -> None:
        self._lock.release()

    def _rewind(self, iteration: int) -> None:
        """Move results that a kill left beyond the checkpoint, and a torn last line, to `metrics.discarded.jsonl`."""
        metrics = self.path / METRICS
        lines = metrics.read_bytes().splitlines(keepends=True) if metrics.exists() else []
        kept = len(lines)
        while kept and _iteration_of(lines[kept - 1]) > iteration:
            kept -= 1
        if kept < len(lines):
            with (self.path / "metrics.discarded.jsonl").open("ab") as file:
                file.write(b"".join(lines[kept:]).rstrip(b"\n") + b"\n")
            write_atomically(metrics, b"".join(lines[:kept]))


def video_folder(run: Path, record_env: bool | str | None) -> Path:
    if isinstance(record_env, str) and "://" in record_env:
        raise ConfigError(
            "record_env should be a folder. Under a run_dir that is a URI, give a relative one.", "record_env"
        )
    path = run / (Path(record_env).expanduser() if isinstance(record_env, str) else "videos")
    if record_env and path.exists() and not path.is_dir():
        raise ConfigError(f"record_env names {path}, which is not a folder.", "record_env")
    return path


def unused(location: AnyPath) -> AnyPath:
    """The first of `location`, `location-2`, ... that does not exist. A folder on disk is made, which claims it."""
    for number in count(1):
        candidate = location if number == 1 else location.with_name(f"{location.name}-{number}")
        try:
            if isinstance(candidate, Path):
                candidate.mkdir(parents=True)
            elif candidate.exists():
                continue
        except FileExistsError:
            continue
        except OSError as error:
            raise ConfigError(f"cannot write to the run folder {candidate}: {error.strerror}.", "run_dir") from None
        break
    return candidate


def _iteration_of(line: bytes) -> float:
    try:
        return json.loads(line)["training_iteration"] if line.endswith(b"\n") else math.inf
    except (ValueError, KeyError, TypeError):
        return math.inf


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _default_root() -> Path:
    return cast(Path, path_to_write(DEFAULT_ROOT))
