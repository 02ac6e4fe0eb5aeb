"""What the commands share: reading a settings file, and turning an error into a message and an exit code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ray_rl.config import files
from ray_rl.core.errors import ConfigError, RayRLError

INTERRUPTED = 130  # what a shell reports for Ctrl-C
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the code that the checkpoint names.")]


def read_settings_file(path: str) -> files.SettingsFile:
    file = files.read(Path(path))
    sys.path.append(str(file.path.absolute().parent))  # so that the modules that the file names can be imported
    return file


@contextmanager
def reporting_errors(file: files.SettingsFile | None = None, changes: dict[str, Any] | None = None) -> Iterator[None]:
    """Turn a `RayRLError` into a message and an exit code, with the line in `file` unless `changes` set it."""
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except RayRLError as error:
        setting = error.setting if isinstance(error, ConfigError) else None
        location = file.location(setting) if file and setting and not _sets(changes, setting) else None
        typer.echo(f"{type(error).__name__}: {f'{location}: ' if location else ''}{error}", err=True)
        raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None


def _sets(changes: Any, setting: str) -> bool:
    for name in setting.split("."):
        if not isinstance(changes, dict) or name not in changes:
            return False
        changes = changes[name]
    return True


def settings_argument(example: str) -> Any:
    return typer.Argument(metavar="[KEY=VALUE]...", help=example)
