"""Where a run starts from, and which folder it writes to: afresh, resumed in place, or restored from a checkpoint."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_rl.algorithms import find_algorithm
from ray_rl.config import code, stored
from ray_rl.config.aliases import canonical
from ray_rl.config.settings import Settings
from ray_rl.errors import CheckpointError, ConfigError
from ray_rl.runs import checkpoint, folder
from ray_rl.runs.checkpoint import LATEST, MANIFEST, Checkpoint
from ray_rl.runs.files import read_document
from ray_rl.runs.folder import RunFolder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    config: dict[str, Any]
    checkpoint: Checkpoint | None = None
    in_place: bool = False  # go on in `run_dir`, whatever it holds
    beside: Path | None = None  # without a `run_dir`, number the new folder after this one
    trust_code: bool = False  # for the checkpoints that policies are loaded from

    def check_folder(self, settings: Settings) -> None:
        if settings.run_dir and "://" in settings.run_dir:
            raise ConfigError(f"run_dir should be a folder on the driver's disk, not {settings.run_dir}.", "run_dir")
        if settings.run_dir and not self.in_place:
            folder.refuse_taken(Path(settings.run_dir).expanduser())

    def open_folder(self, settings: Settings) -> RunFolder:
        if settings.run_dir:
            self.check_folder(settings)
            return RunFolder(Path(settings.run_dir))
        name = folder.run_name(code.label(settings.algorithm).rpartition(":")[2], code.label(settings.env))
        return RunFolder(self.beside or folder.dated(name), numbered=True)


def fresh(config: Mapping[str, Any], *, trust_code: bool) -> Origin:
    return Origin(canonical(config), trust_code=trust_code)


def resumed(config: Mapping[str, Any], *, trust_code: bool) -> Origin:
    """Go on from the latest checkpoint of `run_dir`, or of the newest run of this env under `runs/`.

    `config` is laid over the run's own settings, so that one left out is never reset to its default unnoticed.
    """
    config = canonical(config)
    if config.get("seed") is None:
        config.pop("seed", None)
    run = Path(str(config["run_dir"])).expanduser() if config.get("run_dir") else folder.newest_run(config.get("env"))
    if run is None:
        raise CheckpointError(f"there is no such run under {folder.DEFAULT_ROOT}/ to resume. Name one with run_dir.")
    if not (run / folder.RUN_FILE).exists():
        raise CheckpointError(f"there is no run to resume in {run}.")
    config = _stored_with(read_document(run / folder.RUN_FILE)["settings"], config, trust_code)
    saved = (run / LATEST / MANIFEST).exists()
    if not saved:
        logger.warning("The run in %s ended before its first checkpoint, so it starts again.", run)
    return Origin(
        config | {"run_dir": str(run)},
        checkpoint.read(run / LATEST) if saved else None,
        in_place=True,
        trust_code=trust_code,
    )


def restored(path: str | Path, changes: Mapping[str, Any], *, trust_code: bool) -> Origin:
    """Start from a checkpoint in a new folder, or in its own run's if `run_dir` says so and it is the latest there."""
    place = checkpoint.locate(path)
    start, run, changes = checkpoint.read(place), folder.run_of(place), canonical(changes)
    config = _stored_with(start.settings, {"run_dir": None} | changes, trust_code)
    in_place = False
    if run and config["run_dir"] and Path(config["run_dir"]).expanduser().resolve() == run.resolve():
        in_place = checkpoint.read(run / LATEST).iteration == start.iteration
    return Origin(config, start, in_place=in_place, beside=run, trust_code=trust_code)


def _stored_with(settings: dict[str, Any], changes: dict[str, Any], trust_code: bool) -> dict[str, Any]:
    """A new `stop` replaces the old one, which has usually been met."""
    kept = {name: value for name, value in settings.items() if not (name == "stop" and name in changes)}
    if "algorithm" in changes:  # another algorithm takes over the settings that it has too
        known = find_algorithm(changes["algorithm"]).settings_type.names()
        kept = {name: value for name, value in kept.items() if name in known}
    return stored.from_json(kept, changes, trust_code=trust_code)
