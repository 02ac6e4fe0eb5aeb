"""The `ray-rl` command, with a file for each subcommand. Each imports the engine late, so that `--help` is quick."""

import atexit
import gc
import logging
import sys
import warnings
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ray_rl.cli import check_env, evaluate, export, migrate, report, schema, search, serve, train, watch
from ray_rl.core.signals import interrupt_on_endings


class _WithSettings(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A setting that is typed as an option gets its true cause. Typer would answer `--seed` with `--seeds`."""
        own = {option for parameter in self.get_params(ctx) for option in parameter.opts}
        for argument in args:
            option = argument.partition("=")[0]
            if option.startswith("--") and option not in own:
                _refuse_if_setting(ctx, option)
        return super().parse_args(ctx, args)


def _refuse_if_setting(ctx: Any, option: str) -> None:
    from ray_rl.algorithms import ALGORITHMS
    from ray_rl.config.other_libraries import setting_hint

    name = option.removeprefix("--").replace("-", "_")
    known = {setting for algorithm in ALGORITHMS.values() for setting in algorithm.settings_type.names()}
    if name.partition(".")[0] in known:
        ctx.fail(f"No such option: {option}. It is a setting, so write {name}=VALUE.")
    if hint := setting_hint(name, known):
        ctx.fail(f"No such option: {option}.{hint} Settings are written as key=value.")


app = typer.Typer(
    help="Train reinforcement-learning agents on Ray, and watch what they learned.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train", cls=_WithSettings, short_help="Train an agent.")(train.command)
app.command("search", cls=_WithSettings, short_help="Tune settings within a time budget.")(search.command)
app.command("evaluate", short_help="Score policies, and say whether they differ.")(evaluate.command)
app.command("watch")(watch.command)
app.command("report")(report.command)
app.command("export", short_help="Write a checkpoint's policy as ONNX.")(export.command)
app.command("serve")(serve.command)
app.command("check-env")(check_env.command)
app.command("migrate")(migrate.command)
app.command("schema", short_help="Print a JSON Schema of settings files.")(schema.command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ray-rl {version('ray_rl')}")
        raise typer.Exit()


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """The options that come before a subcommand."""


class _Stderr(logging.Handler):
    """A log handler that looks up `sys.stderr` each time, so that the live display can print messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        with suppress(OSError):  # The terminal may have closed, and a warning must not fail a save.
            print(prefix + record.getMessage(), file=sys.stderr)


def _collect_for_the_last_time() -> None:
    """As Python ends, it would look through all of a framework's objects several times, which takes a second."""
    gc.collect()
    gc.freeze()


def main() -> None:
    atexit.register(_collect_for_the_last_time)  # first, so that it runs last
    logging.getLogger("ray_rl").addHandler(_Stderr())
    logging.getLogger("ray_rl").setLevel(logging.INFO)  # which says what checkpoint a run's folder gave
    logging.getLogger("ray_rl").propagate = False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    interrupt_on_endings()
    sys.path.append(str(Path.cwd()))  # as `python -m` does, for env=my_module:MyEnv
    app(prog_name="ray-rl")
