"""Where a run starts from, and which folder it writes to: afresh, resumed in place, restored, or as a Tune trial."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ray_rl.cluster import private
from ray_rl.cluster.placement import Reservation
from ray_rl.config import code
from ray_rl.config.settings import Settings
from ray_rl.core import tree
from ray_rl.core.errors import CheckpointError, ConfigError, DamagedFile
from ray_rl.envs.source import Registry
from ray_rl.resolver.matching import matching_run
from ray_rl.resolver.settings import resolve
from ray_rl.resolver.trust import Trust, check_links
from ray_rl.rllib.settings.record import Translation
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage import checkpoint, migrate, runs
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.origin import is_own
from ray_rl.storage.ownership import FolderLock, Lease
from ray_rl.storage.paths import AnyPath, RemotePath, path_to_write

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunStart:
    """Everything that a `Trainer` starts from."""

    config: dict[str, Any]
    checkpoint: Checkpoint | None = None
    in_place: bool = False  # go on in `run_dir`, whatever it holds
    beside: AnyPath | None = None  # without a `run_dir`, number the new folder after this one
    resumed_settings: Mapping[str, Any] | None = None  # as `run.json` has them, if the run is resumed
    trust_code: bool = False  # for the checkpoints that policies are loaded from
    # These are for a Tune trial.
    trial: str | None = None  # its id
    folder: AnyPath | None = None  # replaces `run_dir`, since Tune's storage may have no URI
    launched_in: str | None = None  # the working folder of the script, since a trial has one of its own
    ends_by_itself: bool = False  # nothing else stops it, so the algorithm's own length stands in for a `stop`
    registry: Registry = private.registered_env
    reservation: Reservation = field(default_factory=Reservation)

    @contextmanager
    def own_folder(self, settings: Settings) -> Iterator[FolderLock | Lease]:
        """Be the owner of the run's folder. Becoming it replaces nothing there."""
        given = self.folder or settings.run_dir
        path = path_to_write(given or self._new_folder(settings))
        # Tune starts a trial again only when it has given up the earlier one.
        owner = Lease(path, take_over=bool(self.folder)) if isinstance(path, RemotePath) else FolderLock(path)
        try:
            if not self.in_place:
                runs.refuse_taken(path)
            elif not self.folder:
                self._check_newest(path)
            yield owner
        finally:
            owner.release()

    def _new_folder(self, settings: Settings) -> AnyPath:
        source = "external" if settings.external_env else "dataset"
        if settings.env is not None:
            source = code.label(settings.env)
        name = self.beside or runs.dated(code.label(settings.algorithm), source)
        return runs.unused(path_to_write(name))

    def _check_newest(self, run: AnyPath) -> None:
        newest, why_not_latest = runs.newest_checkpoint(run)
        if iteration_of(newest) != iteration_of(self.checkpoint):
            raise ConfigError(f"the run in {run} went on while this one was starting. Resume it again.", "run_dir")
        if why_not_latest:
            copy = runs.copy_damaged_latest(run)
            logger.warning("%s%s", why_not_latest, f" The damaged files are kept in {copy}." if copy else "")


def resumed(given: Translation, *, trust_code: bool) -> RunStart:
    """Go on from the latest checkpoint of `run_dir`, or of the one run under `runs/` that has these settings.

    They are laid over the run's own, so that one left out is never reset to its default unnoticed.
    """
    if given.settings.get("seed") is None:
        given = replace(given, implied=given.implied | {"seed"})
    named = given.settings.get("run_dir")
    run = path_to_write(named) if named else matching_run(given)
    if not (run / runs.RUN_FILE).exists():
        raise CheckpointError(f"there is no run to resume in {named}.")
    settings = runs.run_file(run)["settings"]
    trust = trust_in_place(run).or_all(trust_code)
    check_links(run, trust)
    start, _ = runs.newest_checkpoint(run)
    changes = given.over_stored(settings) | {"run_dir": str(run)}
    config = resolve(settings, changes, trust, held=start.policies if start else ())
    return RunStart(config, start, in_place=True, resumed_settings=settings, trust_code=trust_code)


def restored(path: str | AnyPath, changes: Mapping[str, Any], *, trust_code: bool) -> RunStart:
    """Start from a checkpoint in a new folder, or in its own run's if `run_dir` says so and it is the latest there."""
    found = checkpoint.locate(path)
    start = checkpoint.read(found)
    changes = {"run_dir": None} | canonical(changes)
    run = found.parent.parent if (found.parent.parent / runs.RUN_FILE).exists() else None
    in_place = False
    trust = Trust.DATASET.or_all(trust_code)
    if run and changes["run_dir"] and path_to_write(changes["run_dir"]).resolve() == run.resolve():
        in_place = iteration_of(runs.newest_checkpoint(run)[0]) == start.iteration
        trust = trust_in_place(run).or_all(trust_code)
        check_links(run, trust)
    config = resolve(start.settings, changes, trust, held=start.policies)
    return RunStart(config, start, in_place=in_place, beside=run, trust_code=trust_code)


def trial_start(config: dict[str, Any], folder: AnyPath, trial: str, from_tune: Checkpoint | None) -> RunStart:
    """A trial keeps the settings that Tune gives it, so only weights and counters come from a checkpoint.

    That is the latest in the trial's folder, unless Tune has a later one, or another trial's, as PBT does.
    """
    start = from_tune
    if (folder / runs.RUN_FILE).exists():
        if runs.run_file(folder)["trial"] not in (None, trial):
            raise ConfigError(f"{folder} holds the run of another trial. Give this one another name.", "run_dir")
        if from_tune is None:
            start, _ = runs.newest_checkpoint(folder)
        else:
            with suppress(DamagedFile):
                own, _ = runs.newest_checkpoint(folder)
                start = own if own and _goes_on_from(own, from_tune) else from_tune
    config = config | {"run_dir": str(folder)}
    if start:
        config = _with_the_defaults_of(start, config)
    if start and config.get("seed") is None:
        config["seed"] = start.settings["seed"]
    return RunStart(config, start, in_place=True, trial=trial, folder=folder)


def iteration_of(start: Checkpoint | None) -> int:
    return start.iteration if start else 0


def _with_the_defaults_of(start: Checkpoint, config: dict[str, Any]) -> dict[str, Any]:
    """What a trial leaves out keeps the default that the checkpoint's run began with."""
    defaults = migrate.former_defaults(start.settings)
    if not isinstance((config.get("multiagent") or {}).get("policies"), dict):
        defaults.pop("multiagent", None)  # it would name only some of the policies
    return tree.merge(defaults, config)


def _goes_on_from(later: Checkpoint, earlier: Checkpoint) -> bool:
    return later.settings["run_dir"] == earlier.settings["run_dir"] and later.iteration > earlier.iteration


def trust_in_place(run: AnyPath) -> Trust:
    """A run that does not say who wrote it may read its dataset, as a restored one may."""
    run_file = runs.run_file(run)
    if is_own(run_file, run):
        return Trust.OWN_RUN
    origin = run_file["origin"]
    return Trust.NOTHING if origin and origin["account"] else Trust.DATASET
