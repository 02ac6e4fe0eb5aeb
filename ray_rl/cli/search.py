"""`ray-rl search`."""

import math
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from ray_rl.cli.common import FileAndSettings, OneExperiment, file_and_changes, reporting_errors
from ray_rl.cli.runs import SAMPLES, chosen_experiments
from ray_rl.core.errors import ConfigError
from ray_rl.resolver.settings_file import SettingsFile
from ray_rl.rllib.settings.experiments import Experiment


def command(
    minutes: Annotated[float, typer.Option(metavar="N", help="The time for the whole search, over all its resumes.")],
    arguments: FileAndSettings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the search in run_dir.")] = False,
    experiment: OneExperiment = None,
) -> None:
    """Tune settings within a time budget: ray-rl search env=Pendulum-v1 --minutes 10"""
    began = time.monotonic()
    from ray_rl.search.budget import LEAST_MINUTES

    with reporting_errors():
        if not (math.isfinite(minutes) and minutes >= LEAST_MINUTES):
            raise ConfigError(
                f"--minutes is {minutes:g}, but starting Ray, trying settings and confirming a winner take at least "
                f"{LEAST_MINUTES:g}. Give many times as long as one run needs to learn."
            )
        file, changes = file_and_changes(arguments)
        chosen = _one_experiment(file, changes, experiment)

    with reporting_errors(file, changes, chosen.name):
        from ray_rl.search.leaving import BEST_SETTINGS, SECRET, arguments_to_evaluate
        from ray_rl.search.subject import Subject
        from ray_rl.search.written import Written

        subject = Subject(Written(chosen, changes))

        from ray_rl.search.session import search

        root = search(subject, minutes, resume=resume, began=began, say=typer.echo)
        to_evaluate = arguments_to_evaluate(root)
    program = f"{_import_path(file)}ray-rl"
    typer.echo(f"To train with the settings: {program} train {shlex.quote(str(root / BEST_SETTINGS))}")
    has_secrets = any(argument.endswith(f"={SECRET}") for argument in to_evaluate)
    how = f", with your value in place of each {SECRET}" if has_secrets else ""
    typer.echo(f"To play the policy{how}: {program} evaluate {shlex.join(to_evaluate)}")


def _one_experiment(file: SettingsFile | None, changes: dict[str, Any], name: str | None) -> Experiment:
    first, *others = chosen_experiments(file.experiments if file else [Experiment({})], name)
    if others:
        raise ConfigError(f"a search tunes one experiment. Choose it, as in --experiment {first.name}.")
    if SAMPLES in changes or SAMPLES in first.values:
        raise ConfigError(f"a search makes as many trials as fit in --minutes, so leave out {SAMPLES}.")
    return first


def _import_path(file: SettingsFile | None) -> str:
    """Modules beside the settings file are found only because it is there, and best.yaml is somewhere else."""
    if file is None or file.path.absolute().parent == Path.cwd():
        return ""
    for entry in file.path.parent.iterdir():
        source = getattr(sys.modules.get(entry.stem), "__file__", None)
        if source and Path(source).is_relative_to(entry.absolute()):
            return f"PYTHONPATH={shlex.quote(str(file.path.parent))} "
    return ""
