"""What the commands share: reading a settings file, and turning an error into a message and an exit code."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ray_rl.config import files
from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, RayRLError
from ray_rl.resolver import settings_file
from ray_rl.resolver.settings_file import SettingsFile
from ray_rl.rllib.settings.aliases import current_name

INTERRUPTED = 130  # what a shell reports for Ctrl-C
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the code that the checkpoint names.")]
OneExperiment = Annotated[str | None, typer.Option(metavar="NAME", help="Only this one of the file's experiments.")]
FileAndSettings = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE] [KEY=VALUE]...", help="A YAML, JSON, TOML or Python file, then settings over it."),
]


def file_and_changes(arguments: list[str] | None) -> tuple[SettingsFile | None, dict[str, Any]]:
    arguments = list(arguments or [])
    file = None
    if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):
        file = read_settings_file(arguments.pop(0))
    return file, files.assignments(arguments)


def read_settings_file(path: str) -> SettingsFile:
    sys.path.append(str(Path(path).absolute().parent))  # so that the modules that the file names can be imported
    return settings_file.read(Path(path))


@contextmanager
def reporting_errors(
    file: SettingsFile | None = None, changes: dict[str, Any] | None = None, experiment: str | None = None
) -> Iterator[None]:
    """Turn a `RayRLError` into a message and an exit code, with the line in `file` unless `changes` set it."""
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except ConfigError as error:
        for problem in located(error, file, changes or {}, experiment):
            typer.echo(f"ConfigError: {problem}", err=True)
        raise typer.Exit(2) from None
    except RayRLError as error:
        typer.echo(f"{type(error).__name__}: {error}", err=True)
        raise typer.Exit(1) from None


def located(
    error: ConfigError, file: SettingsFile | None, changes: dict[str, Any], experiment: str | None
) -> list[ConfigError]:
    """The error's problems in the order of their lines, each starting with its place in the file if it has one."""
    changed = [current_name(tuple(path.split("/"))) + "." for path in tree.flatten(changes)]

    def line(problem: ConfigError) -> int:
        if not (file and problem.setting) or any(name.startswith(f"{problem.setting}.") for name in changed):
            return 0
        return file.line(problem.setting, experiment) or 0

    problems = []
    for problem in sorted(error.problems, key=lambda problem: line(problem) or math.inf):
        if file and line(problem):
            problem = ConfigError(f"{file.path}, line {line(problem)}: {problem}")
        problems.append(problem)
    return problems


def settings_argument(example: str) -> Any:
    return typer.Argument(metavar="[KEY=VALUE]...", help=example)
