"""Finding runs and their checkpoints, and naming new ones. Nothing here needs a run's ownership."""

import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import cast

from ray_rl.core.errors import ConfigError, DamagedFile
from ray_rl.storage import checkpoint
from ray_rl.storage.checkpoint import LATEST, MANIFEST, Checkpoint
from ray_rl.storage.files import read_document, writing
from ray_rl.storage.metrics import METRICS
from ray_rl.storage.paths import AnyPath, files_in, path_to_write
from ray_rl.storage.schemas import Manifest, RunFile

RUN_FILE = "run.json"
TENSORBOARD = "tensorboard"
LOGGERS = "loggers"
DEFAULT_ROOT = Path("runs")


def run_file(run: AnyPath) -> RunFile:
    return read_document(run / RUN_FILE, RunFile)


def under_default_root() -> list[Path]:
    """The runs under `runs/`, the last-written first."""
    runs = [path.parent for path in _default_root().glob(f"*/{RUN_FILE}")]
    return sorted(runs, key=_last_written, reverse=True)


def _last_written(run: Path) -> float:
    return max(path.stat().st_mtime for path in (run / METRICS, run / RUN_FILE) if path.exists())


def newest_checkpoint(run: AnyPath) -> tuple[Checkpoint | None, str | None]:
    """The checkpoint that a run goes on from, if it has any, and a sentence that explains it if it is not `latest`."""
    try:
        read_document(run / LATEST / MANIFEST, Manifest)
        return checkpoint.read(run / LATEST), None
    except DamagedFile as error:
        problem = error
    names = files_in(run / LATEST.parent)
    iterations: dict[str, int] = {}  # by the checkpoint's name
    for path in names:
        name, _, file = path.partition("/")
        if file == MANIFEST:
            with suppress(DamagedFile):
                iterations[name] = read_document(run / LATEST.parent / path, Manifest)["progress"]["iteration"]
    has_latest = any(path.startswith(f"{LATEST.name}/") for path in names)
    cause = str(problem) if has_latest else f"{run} has no {LATEST}."
    for name in sorted(iterations, key=lambda name: (iterations[name], name), reverse=True):
        with suppress(DamagedFile):
            found = checkpoint.read(run / LATEST.parent / name)
            return found, f"{cause} The run goes on from {LATEST.with_name(name)}, at iteration {found.iteration}."
    if any(name.endswith(MANIFEST) for name in names):
        raise DamagedFile(f"{problem} The run has no other checkpoint that is whole.")
    return None, f"The run in {run} has no checkpoint, so it starts again."


def copy_damaged_latest(run: AnyPath) -> AnyPath | None:
    """Before a run replaces a `latest` that it could not read, keep a copy, in case it can be mended.

    The copy leaves out the replay, which may be most of the disk, and hidden files, whose writing was cut off.
    """
    names = [name for name in files_in(run / LATEST) if not name.startswith(("replay-", "."))]
    if not names:
        return None
    copy = unused(run / LATEST.with_name("latest-damaged"))
    with writing(f"a copy of {run / LATEST}"):
        for name in names:
            (copy / name).write_bytes((run / LATEST / name).read_bytes())
    return copy


def refuse_taken(path: AnyPath) -> None:
    if (path / METRICS).exists() or (path / "checkpoints").exists():
        raise ConfigError(
            f"{path} already holds a run. Go on with it using --resume (resume=True), or choose another run_dir.",
            "run_dir",
        )


def dated(algorithm: str, env: str) -> Path:
    """The folder of a run that has no `run_dir`."""
    name = re.sub(r"[^\w.-]+", "-", f"{algorithm.rpartition(':')[2]}_{env.rpartition(':')[2]}").strip("-")
    return _default_root() / f"{name}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"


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


def _default_root() -> Path:
    return cast(Path, path_to_write(DEFAULT_ROOT))
