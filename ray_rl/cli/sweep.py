"""Training the runs that `ray-rl train` was given: one, or a sweep of several that share a folder and a page."""

import logging
import secrets
import shlex
import time
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import typer

from ray_rl.cli.common import reporting_errors
from ray_rl.cli.runs import Run
from ray_rl.config import stored
from ray_rl.config.secrets import HIDDEN, hide, values_in
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError, RayRLError, summary
from ray_rl.report import page
from ray_rl.report.shown_run import runs_under
from ray_rl.resolver.reading import read_settings
from ray_rl.resolver.settings_file import SettingsFile
from ray_rl.resolver.start import resumed
from ray_rl.rllib.settings.experiments import LONGEST_FOLDER_NAME, folder_name
from ray_rl.storage import runs as folders
from ray_rl.storage import status
from ray_rl.storage.files import write_document
from ray_rl.storage.origin import origin_of
from ray_rl.storage.paths import AnyPath, files_in, path_to_write
from ray_rl.storage.schemas import RunFile
from ray_rl.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(run: Run, *, resume: bool, trust_code: bool, sweep: Any = None) -> None:
    config: Any = run.settings
    if resume:
        config = resumed(replace(run.translation, settings=run.settings), trust_code=trust_code)
    with Trainer(config, trust_code=trust_code) as trainer:
        try:
            trainer.fit()
        except KeyboardInterrupt:
            _say_how_to_go_on(sweep or trainer.run_dir)
            raise


@dataclass
class Sweep:
    """Each run has a folder inside the sweep's. They are Tune trials, or take turns in local mode and on a resume."""

    runs: list[Run]
    file: SettingsFile | None
    changes: dict[str, Any]
    resume: bool
    trust_code: bool

    def train(self) -> None:
        root = self._root()
        named = self._named(root)
        if not self.resume:
            for name in named:
                folders.refuse_taken(root / name)
        typer.echo(f"{len(named)} runs, in {root}.")
        if isinstance(root, Path):
            typer.echo(f"To follow them live: ray-rl watch {shlex.quote(str(root))}")
        is_local = any(comparable(run.settings.get("local_mode")) for run in self.runs)
        try:
            failed = self._in_turns(named, root) if self.resume or is_local else _as_trials(named, root)
        finally:
            _write_page(root)
        if failed:
            raise RayRLError(f"{len(failed)} of the {len(named)} runs failed, as told above: {', '.join(failed)}.")

    def _root(self) -> AnyPath:
        named = sorted({str(run.settings["run_dir"]) for run in self.runs if run.settings.get("run_dir")})
        if len(named) > 1:
            raise ConfigError(
                f"the runs of one command share a folder, but these name {named[0]} and {named[1]}. "
                "Add run_dir=FOLDER to the command, and each run gets a folder inside it."
            )
        given = named[0] if named else None
        if self.resume and not given:
            raise ConfigError("to resume several runs, give the folder that holds them as run_dir.")
        dated = folders.dated(self.file.path.stem if self.file else "sweep", "runs")
        root = path_to_write(given or folders.unused(path_to_write(dated)))
        if (root / folders.RUN_FILE).exists():
            raise ConfigError(
                f"{root} holds one run, so it cannot hold several too. Choose another run_dir.", "run_dir"
            )
        return root

    def _named(self, root: AnyPath) -> dict[str, Run]:
        """By folder, each with the settings of one sample. A resume finds them by label, so it can add runs."""
        listed = [_sample(run, number) for run in self.runs for number in range(run.samples)]
        earlier = _folders_by_label(root) if self.resume else {}
        _refuse_lookalikes(self.runs, earlier, root)
        taken = {int(name.partition("_")[0]) for names in earlier.values() for name in names}
        free_numbers = (number for number in count(1) if number not in taken)
        digits = len(str(len(listed)))
        named = {}
        for run in listed:
            label = _label(run)
            if earlier.get(label):
                name = earlier[label].pop(0)
            else:
                name = f"{next(free_numbers):0{digits}d}_{label}".rstrip("_")
            named[name] = run
        return named

    def _in_turns(self, named: dict[str, Run], root: AnyPath) -> list[str]:
        failed = []
        for name, run in named.items():
            try:
                with reporting_errors(self.file, self.changes, run.experiment):
                    self._train_one(run, root / name, root)
            except typer.Exit as ended:
                if ended.exit_code not in (1, 2):
                    raise
                failed.append(name)
        return failed

    def _train_one(self, run: Run, folder: AnyPath, root: AnyPath) -> None:
        begun = (folder / folders.RUN_FILE).exists()
        in_its_folder = replace(run, settings=run.settings | {"run_dir": str(folder)})
        try:
            train(in_its_folder, resume=begun, trust_code=self.trust_code, sweep=root)
        except RayRLError as error:
            _note_failed_start(folder, run, error)
            raise


def _label(run: Run) -> str:
    """What follows the number in the name of its folder. One that is cut short ends with a digest of the whole."""
    label = folder_name(run.label)
    if len(label) == LONGEST_FOLDER_NAME:
        label += f"-{zlib.crc32(ascii(run.label).encode()):08x}"
    return label.rstrip("_")


def _folders_by_label(root: AnyPath) -> dict[str, list[str]]:
    """The names of the runs' folders, in the order of their numbers."""
    names = {path.partition("/")[0] for path in files_in(root) if "/" in path}
    by_label = defaultdict(list)
    for name in sorted(names, key=lambda name: (len(name), name)):
        number, _, label = name.partition("_")
        if number.isdecimal():
            by_label[label].append(name)
    return by_label


def _refuse_lookalikes(runs: list[Run], earlier: dict[str, list[str]], root: AnyPath) -> None:
    """Points that differ only in a secret have the same label and the same stored settings."""
    points = Counter(map(_label, runs))
    for run in runs:
        label = _label(run)
        names = earlier.get(label, [])
        if HIDDEN in run.label and names and (points[label] > 1 or len(names) > run.samples):
            raise ConfigError(
                f"the grid's points differ only in a secret ({run.label}), which is not stored, so their folders "
                f"cannot be told apart. Resume each by itself, with its value and a run_dir such as {root / names[0]}."
            )


def _as_trials(named: dict[str, Run], root: AnyPath) -> list[str]:
    from ray_rl.tune import run_trials

    try:
        errors = run_trials({name: run.settings for name, run in named.items()}, str(root))
    except KeyboardInterrupt:
        _say_how_to_go_on(root)
        raise
    for name, error in errors.items():
        _note_failed_start(root / name, named[name], error)
    return list(errors)


def _sample(run: Run, number: int) -> Run:
    """Samples differ in their seed: each draws its own, or they count up from the one that is given."""
    settings = dict(run.settings)
    settings.pop("run_dir", None)
    if settings.get("seed") is not None:
        settings["seed"] = int(comparable(settings["seed"])) + number
    return replace(run, settings=settings)


def _note_failed_start(folder: AnyPath, run: Run, error: BaseException) -> None:
    """A run that fails before it has a folder still belongs on the sweep's page."""
    if isinstance(folder, Path) and not (folder / folders.RUN_FILE).exists():
        settings = read_settings(run.settings).as_dict()
        if settings["seed"] is None:
            settings["seed"] = secrets.randbits(31)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            as_stored = stored.to_json(settings)
            run_file = RunFile(settings=as_stored, used={}, multi_agent=False, origin=origin_of(folder), trial=None)
            write_document(folder / folders.RUN_FILE, run_file)
            reason = hide(summary(error), values_in(settings))
            status.write(folder, {"state": "failed", "reason": reason, "written": time.time()})


def _write_page(root: AnyPath) -> None:
    try:
        if isinstance(root, Path) and root.exists() and runs_under(str(root)):
            typer.echo(f"Page of all the runs: {page.report([str(root)], None)}")
    except RayRLError as error:
        logger.warning("The sweep has no page: %s", error)


def _say_how_to_go_on(run_dir: Any) -> None:
    again = f"--resume run_dir={shlex.quote(str(run_dir))}"
    typer.echo(f"Interrupted. Every whole iteration is saved. To go on, add to the same command: {again}")
