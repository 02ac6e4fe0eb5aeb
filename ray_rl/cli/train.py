"""`ray-rl train`."""

import logging
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ray_rl.cli.common import OneExperiment, TrustCode, read_settings_file, reporting_errors
from ray_rl.cli.runs import Run, runs_of, with_seeds
from ray_rl.config import files
from ray_rl.config.parse import refuse_unscheduled_evaluation
from ray_rl.config.rllib.experiments import folder_name
from ray_rl.config.values import comparable
from ray_rl.core.errors import ConfigError, RayRLError

logger = logging.getLogger(__name__)


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE] [KEY=VALUE]...", help="A YAML, JSON, TOML or Python file, then settings over it."
        ),
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in run_dir, or the newest.")] = False,
    trust_code: TrustCode = False,
    experiment: OneExperiment = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run each setting with N seeds, from `seed` or from 0.")
    ] = None,
) -> None:
    """Train an agent: ray-rl train env=CartPole-v1 model.use_lstm=true stop.training_iteration=20"""
    arguments, file = list(arguments or []), None
    with reporting_errors():
        if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):
            file = read_settings_file(arguments.pop(0))
        changes = files.assignments(arguments) | ({"local_mode": True} if local else {})
        runs = runs_of(file, changes, experiment, partial=resume)
        runs = with_seeds(runs, seeds) if seeds else runs
    for run in () if resume else runs:
        with reporting_errors(file, changes, run.experiment):
            refuse_unscheduled_evaluation(run.settings)
    if len(runs) == 1 and runs[0].samples == 1:
        with reporting_errors(file, changes, runs[0].experiment):
            _train(runs[0].settings, resume=resume, trust_code=trust_code)
    else:
        from ray_rl.training.check import check_env_and_stop

        distinct = {repr([run.settings.get(name) for name in ("env", "env_wrappers", "stop")]): run for run in runs}
        for run in () if resume else distinct.values():
            with reporting_errors(file, changes, run.experiment):
                check_env_and_stop(run.settings)
        with reporting_errors():
            _train_all(runs, file, changes, resume=resume, trust_code=trust_code)


def _train(settings: dict[str, Any], *, resume: bool, trust_code: bool, sweep: Any = None) -> None:
    from ray_rl.training.trainer import Trainer

    with Trainer(settings, resume=resume, trust_code=trust_code) as trainer:
        try:
            trainer.fit()
        except KeyboardInterrupt:
            _say_how_to_go_on(sweep or trainer.run_dir)
            raise


def _train_all(
    runs: list[Run], file: files.SettingsFile | None, changes: dict[str, Any], *, resume: bool, trust_code: bool
) -> None:
    """Each run has a folder inside the sweep's. They are Tune trials, or take turns in local mode and on a resume."""
    from ray_rl.storage import runs as folders
    from ray_rl.storage.files import writing
    from ray_rl.storage.paths import path_to_write
    from ray_rl.training.report import page
    from ray_rl.training.report.shown_run import runs_under

    given = runs[0].settings.get("run_dir")
    if others := sorted({str(run.settings["run_dir"]) for run in runs if run.settings.get("run_dir", given) != given}):
        logger.warning("The runs of one command share a folder, so none is written to %s.", " or ".join(others))
    if resume and not given:
        raise ConfigError("to resume several runs, give the folder that holds them as run_dir.")
    root = path_to_write(
        given or folders.unused(path_to_write(folders.dated(file.path.stem if file else "sweep", "runs")))
    )
    listed = [(run, sample) for run in runs for sample in range(run.samples)]
    named = {
        f"{number:0{len(str(len(listed)))}d}_{folder_name(run.label)}".rstrip("_"): (run, sample)
        for number, (run, sample) in enumerate(listed, 1)
    }
    configs = {name: _sample(run.settings, sample) for name, (run, sample) in named.items()}
    for name in () if resume else configs:
        folders.refuse_taken(root / name)
    typer.echo(f"{len(configs)} runs, in {root}.")
    if isinstance(root, Path):
        with writing(root):
            root.mkdir(parents=True, exist_ok=True)
        typer.echo(f"To follow them live: ray-rl watch {shlex.quote(str(root))}")
    try:
        failed = _run_each(configs, root, lambda name: (file, changes, named[name][0].experiment), resume, trust_code)
    finally:
        if isinstance(root, Path) and runs_under(str(root)):
            typer.echo(f"Page of all the runs: {page.report([str(root)], None)}")
    if failed:
        raise RayRLError(f"{len(failed)} of the {len(configs)} runs failed, as told above: {', '.join(failed)}.")


def _run_each(
    configs: dict[str, dict[str, Any]], root: Any, source_of: Callable[[str], Any], resume: bool, trust_code: bool
) -> list[str]:
    """Returns the names of those that failed. `source_of` gives what `reporting_errors` needs for a run."""
    from ray_rl.storage.runs import RUN_FILE

    failed = []
    if resume or any(comparable(config.get("local_mode")) for config in configs.values()):
        for name, config in configs.items():
            begun = (root / name / RUN_FILE).exists()
            try:
                with reporting_errors(*source_of(name)):
                    _train(config | {"run_dir": str(root / name)}, resume=begun, trust_code=trust_code, sweep=root)
            except typer.Exit as ended:
                if ended.exit_code not in (1, 2):
                    raise
                failed.append(name)
    else:
        from ray_rl.tune import run_trials

        try:
            failed = run_trials(configs, str(root))
        except KeyboardInterrupt:
            _say_how_to_go_on(root)
            raise
    return failed


def _sample(settings: dict[str, Any], number: int) -> dict[str, Any]:
    """Samples differ in their seed: each draws its own, or they count up from the one that is given."""
    seed = {"seed": int(comparable(settings["seed"])) + number} if settings.get("seed") is not None else {}
    return {name: value for name, value in settings.items() if name != "run_dir"} | seed


def _say_how_to_go_on(run_dir: Any) -> None:
    again = f"--resume run_dir={shlex.quote(str(run_dir))}"
    typer.echo(f"Interrupted. Every whole iteration is saved. To go on, add to the same command: {again}")
