"""Where a run starts from, and which folder it writes to: afresh, resumed in place, or restored from a checkpoint."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ray_rl.algorithms import ALGORITHMS, find_algorithm
from ray_rl.algorithms.base import Algorithm
from ray_rl.cluster import private
from ray_rl.cluster.placement import Reservation
from ray_rl.config import code, stored
from ray_rl.config.loggers import by_name
from ray_rl.config.parse import inheritable
from ray_rl.config.rllib.translation import canonical
from ray_rl.config.settings import Settings
from ray_rl.core.errors import CheckpointError, ConfigError
from ray_rl.envs.source import Registry
from ray_rl.storage import checkpoint, runs
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.storage.ownership import FolderLock, Lease
from ray_rl.storage.paths import AnyPath, RemotePath, path_to_write
from ray_rl.storage.remote_folder import RemoteRunFolder
from ray_rl.storage.run_folder import RunFolder
from ray_rl.training.plan import Plan
from ray_rl.training.plan.used import values_used

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunStart:
    """Everything that a `Trainer` starts from."""

    config: dict[str, Any]
    checkpoint: Checkpoint | None = None
    in_place: bool = False  # go on in `run_dir`, whatever it holds
    beside: AnyPath | None = None  # without a `run_dir`, number the new folder after this one
    trust_code: bool = False  # for the checkpoints that policies are loaded from
    # These are for a Tune trial.
    folder: AnyPath | None = None  # replaces `run_dir`, since Tune's storage may have no URI
    launched_in: str | None = None  # the working folder of the script, since a trial has one of its own
    registry: Registry = private.registered_env
    reservation: Reservation = field(default_factory=Reservation)

    @contextmanager
    def own_folder(self, settings: Settings) -> Iterator[FolderLock | Lease]:
        """Be the owner of the run's folder. Becoming it replaces nothing there."""
        given = self.folder or settings.run_dir
        names = map(code.label, (settings.algorithm, "dataset" if settings.env is None else settings.env))
        path = path_to_write(given or runs.unused(path_to_write(self.beside or runs.dated(*names))))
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

    def _check_newest(self, run: AnyPath) -> None:
        newest, why_not_latest = runs.newest_checkpoint(run)
        if _iteration(newest) != _iteration(self.checkpoint):
            raise ConfigError(f"the run in {run} went on while this one was starting. Resume it again.", "run_dir")
        if why_not_latest:
            copy = runs.copy_damaged_latest(run)
            logger.warning("%s%s", why_not_latest, f" The damaged files are kept in {copy}." if copy else "")

    def open_folder(self, owner: FolderLock | Lease, plan: Plan) -> RunFolder:
        record_env = [plan.training.record_env, bool(plan.settings.evaluation_interval) and plan.evaluation.record_env]
        run_file = stored.to_json({"settings": plan.settings.as_dict(), "used": values_used(plan)})
        run_file["multi_agent"] = plan.multi_agent
        arguments = run_file, _iteration(self.checkpoint), record_env
        return RemoteRunFolder(owner, *arguments) if isinstance(owner, Lease) else RunFolder(owner, *arguments)


def resumed(config: Mapping[str, Any], *, trust_code: bool) -> RunStart:
    """Go on from the latest checkpoint of `run_dir`, or of the newest run of this env under `runs/`.

    `config` is laid over the run's own settings, so that one left out is never reset to its default unnoticed.
    """
    config = canonical(config)
    if config.get("seed") is None:
        config.pop("seed", None)
    run = path_to_write(config["run_dir"]) if config.get("run_dir") else runs.newest_run(config.get("env"))
    if run is None:
        raise CheckpointError(f"there is no such run under {runs.DEFAULT_ROOT}/ to resume. Name one with run_dir.")
    if not (run / runs.RUN_FILE).exists():
        raise CheckpointError(f"there is no run to resume in {config.get('run_dir') or run}.")
    config = _stored_with(runs.settings_of(run), config, trust_code)
    start, _ = runs.newest_checkpoint(run)
    return RunStart(config | {"run_dir": str(run)}, start, in_place=True, trust_code=trust_code)


def restored(path: str | AnyPath, changes: Mapping[str, Any], *, trust_code: bool) -> RunStart:
    """Start from a checkpoint in a new folder, or in its own run's if `run_dir` says so and it is the latest there."""
    found = checkpoint.locate(path)
    start, changes = checkpoint.read(found), canonical(changes)
    run = found.parent.parent if (found.parent.parent / runs.RUN_FILE).exists() else None
    config = _stored_with(start.settings, {"run_dir": None} | changes, trust_code)
    uri, given = (_tracking_uri(each) for each in (config, changes))
    if uri and not (trust_code or given):
        raise ConfigError(
            f"the checkpoint's run logs to {uri!r}. To send this run there too, give "
            "loggers.mlflow.tracking_uri again or set trust_code. To send nothing, give loggers=[].",
            "loggers",
        )
    in_place = False
    if run and config["run_dir"] and path_to_write(config["run_dir"]).resolve() == run.resolve():
        in_place = _iteration(runs.newest_checkpoint(run)[0]) == start.iteration
    return RunStart(config, start, in_place=in_place, beside=run, trust_code=trust_code)


def _tracking_uri(config: Mapping[str, Any]) -> Any:
    keywords = by_name(config.get("loggers")).get("mlflow")
    return isinstance(keywords, Mapping) and keywords.get("tracking_uri")


def _iteration(start: Checkpoint | None) -> int:
    return start.iteration if start else 0


def _stored_with(settings: dict[str, Any], changes: dict[str, Any], trust_code: bool) -> dict[str, Any]:
    kept = _unreplaced(stored.with_earlier_defaults(settings), changes)
    if "loggers" in changes:  # they are merged, like any mapping, but an empty setting turns them all off
        changes = changes | {"loggers": by_name(changes["loggers"])}
        kept |= {} if changes["loggers"] else {"loggers": {}}
    kept["evaluation_config"] = _unreplaced(kept["evaluation_config"], changes.get("evaluation_config") or {})
    kept = stored.for_new_envs(kept, changes)
    if kept.get("self_play") and isinstance(given := changes.get("self_play"), dict):
        replaced = given["opponents"] if isinstance(given.get("opponents"), dict) else {}
        others = {name: entry for name, entry in kept["self_play"]["opponents"].items() if name not in replaced}
        kept["self_play"] = kept["self_play"] | {"opponents": others}
    if "algorithm" in changes:
        kept = _carried_over(kept, find_algorithm(changes["algorithm"]))
    return stored.from_json(inheritable(kept, changes), changes, trust_code=trust_code)


def _unreplaced(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The stored settings without those that a change replaces whole: resources, and `stop`, which was usually met."""
    whole = {name for name in changes if name == "stop" or str(name).startswith("custom_resources")}
    return {name: value for name, value in settings.items() if name not in whole}


def _carried_over(settings: dict[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """The stored settings that another algorithm keeps: those that it has too, but not the old algorithm's defaults."""
    before, dropped = ALGORITHMS.get(str(settings["algorithm"]), algorithm), set()
    if before.settings_type is not algorithm.settings_type:
        defaults = {f.alias or name: f.default for name, f in before.settings_type.model_fields.items()}
        dropped = {name for name, value in settings.items() if value == defaults.get(name)}
        if before.distributed_replay != algorithm.distributed_replay:
            dropped.add("target_network_update_freq")  # Ape-X counts it in steps trained on, not in env steps
    return {name: value for name, value in settings.items() if name in {*algorithm.settings_type.names()} - dropped}
