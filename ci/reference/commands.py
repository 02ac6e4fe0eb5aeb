"""The commands, with their arguments and options."""

from typing import Any

import typer

from ci.reference.markdown import Blocks, table
from ray_rl.cli import app

_EXIT_CODES = {
    "0": "Success. For `train`, a `stop` condition was met",
    "1": "An error, a failed run of a sweep, or a problem that `check-env` found",
    "2": "A setting was refused",
    "130": "The command was interrupted by Ctrl-C, SIGTERM or SIGHUP",
}


def page() -> Blocks:
    yield "# Commands"
    yield "`ray-rl --version` prints the version, and `ray-rl COMMAND --help` prints that command's part of this page."
    for name, command in typer.main.get_command(app).commands.items():
        yield f"## `ray-rl {name}`"
        yield command.help
        usage = " ".join(["ray-rl", name, *map(_usage, command.params)])
        yield f"```\n{usage}\n```"
        if command.params:
            yield table(["Argument", "Meaning"], [(f"`{_spelling(each)}`", each.help or "") for each in command.params])
    yield "## Exit codes"
    yield table(["Code", "Meaning"], _EXIT_CODES.items())


def _spelling(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {value}"


def _usage(parameter: Any) -> str:
    spelling = _spelling(parameter)
    return spelling if parameter.required or spelling.startswith("[") else f"[{spelling}]"
