"""`ray-rl check-env`: finds an env's problems before a run does. `run.py` lists the checks."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from ray_rl.cli.common import OneExperiment, read_settings_file, reporting_errors, settings_argument
from ray_rl.cli.runs import runs_of
from ray_rl.config import files


def command(
    env: Annotated[str, typer.Argument(help="An id, module:name, or a settings file that names an env.")],
    settings: Annotated[list[str] | None, settings_argument("As for train: env_config.size=9 algorithm=SAC")] = None,
    steps: Annotated[int, typer.Option(min=1, help="How many random steps to take.")] = 1000,
    experiment: OneExperiment = None,
) -> None:
    """Try an env out, and say what a run would make of it."""
    with reporting_errors():
        file = read_settings_file(env) if Path(env).suffix.lower() in (*files.KINDS, ".py") else None
        changes = files.assignments(settings or [])
        if not file:
            changes = {"env": env} | changes
        run, *others = runs_of(file, changes, experiment)
    if others:
        typer.echo(f"Of the {1 + len(others)} runs, this checks the first: {run.label}")
    with reporting_errors(file, changes, run.experiment):
        from ray_rl.cli.check_env.checks import Status
        from ray_rl.cli.check_env.run import check_env

        statuses = []
        for title, finding in check_env(run.settings, steps):
            statuses.append(finding.status)
            typer.echo(f"{finding.status.value:8} {title}\n" + textwrap.indent("\n".join(finding.lines), " " * 9))
        raise typer.Exit(Status.PROBLEM in statuses)
