"""The `ray-rl` command."""

import logging
import os
import shlex
import signal
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ray_rl.config import files
from ray_rl.config.aliases import canonical
from ray_rl.config.parse import override, refuse_unscheduled_evaluation
from ray_rl.errors import ConfigError, RayRLError

INTERRUPTED = 130  # what a shell reports for Ctrl-C

app = typer.Typer(
    help="Train reinforcement-learning agents on Ray, and watch what they learned.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the code that the checkpoint names.")]


@app.command()
def train(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE] [KEY=VALUE]...", help="A YAML, JSON or TOML file, then settings over it."),
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in run_dir, or the newest.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Train an agent: ray-rl train env=CartPole-v1 model.use_lstm=true stop.training_iteration=20"""
    arguments = list(arguments or [])
    file = None
    with _reported():
        if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):
            file = _read(arguments.pop(0))
        changes = canonical(files.assignments(arguments)) | ({"local_mode": True} if local else {})
    with _reported(file, changes):
        from ray_rl.trainer import Trainer

        config = override(file.values if file else {}, changes)
        if not resume:
            refuse_unscheduled_evaluation(config)
        with Trainer(config, resume=resume, trust_code=trust_code) as trainer:
            try:
                trainer.fit()
            except KeyboardInterrupt:
                again = f"--resume run_dir={shlex.quote(str(trainer.run_dir))}"
                typer.echo(f"Interrupted. Every whole iteration is saved. To go on, add to the same command: {again}")
                raise


@app.command()
def evaluate(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder for its latest.")],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As in evaluation_config: seed=1 explore=true")
    ] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="How many. The run's own number by default.")] = None,
    record: Annotated[str | None, typer.Option(metavar="DIR", help="Record the episodes into this folder.")] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the episodes in a window, in real time.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Play a checkpoint's policy in this process and print its score."""
    with _reported():
        from ray_rl.assess import assess
        from ray_rl.runs.progress import by_policy_line, video_line

        changes = files.assignments(settings or [])
        result = assess(checkpoint, changes, episodes=episodes, record=record, render=render, trust_code=trust_code)
        scores = result["env_runners"]
        played = f"{scores['num_episodes']} episode" + "s" * (scores["num_episodes"] != 1)
        typer.echo(
            f"Mean return {scores['episode_return_mean']:.6g} and length {scores['episode_len_mean']:.6g} over "
            f"{played}, with the weights of iteration {result['weights_iteration']}."
        )
        if len(scores["module_episode_returns_mean"]) > 1:
            typer.echo(f"Mean return of an agent, by policy: {by_policy_line(scores['module_episode_returns_mean'])}.")
        for video in result["videos"]:
            typer.echo(video_line(video))
        if record and not result["videos"]:
            raise typer.Exit(1)  # the cause has been logged


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN_DIR...", help="Runs, or folders of them such as Tune's.")],
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Where to write the page.")] = None,
) -> None:
    """Make one page that shows a run, or compares several."""
    with _reported():
        from ray_rl.report import page

        typer.echo(f"Page: {page.report(runs, out)}")


@app.command()
def export(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder for its latest.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Parts of your own: model.core=parts:Mine")
    ] = None,
    policy_id: Annotated[str | None, typer.Option(help="Which policy, if there are several.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a checkpoint's policy as ONNX, from the env's observation to the env's action."""
    with _reported():
        from ray_rl import export

        changes = files.assignments(settings or [])
        sides = export.export(checkpoint, out, changes, policy_id=policy_id, trust_code=trust_code)
        typer.echo(f"Wrote {out}.")
        for side, lines in sides.items():
            typer.echo("\n  ".join([f"{side.capitalize()}:", *lines]))


@app.command("check-env")
def check_env(
    env: Annotated[str, typer.Argument(help="An id, module:name, or a settings file that names an env.")],
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As for train: env_config.size=9 algorithm=SAC")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="How many random steps to take.")] = 1000,
) -> None:
    """Try an env out, and say what a run would make of it."""
    with _reported():
        file = _read(env) if Path(env).suffix.lower() in files.KINDS else None
        changes = canonical(files.assignments(settings or []))
    with _reported(file, changes):
        from ray_rl import checkup

        statuses = []
        for title, finding in checkup.check_env(override(file.values if file else {"env": env}, changes), steps):
            statuses.append(finding.status)
            typer.echo(f"{finding.status.value:8} {title}\n" + textwrap.indent("\n".join(finding.lines), " " * 9))
        raise typer.Exit(checkup.Status.PROBLEM in statuses)


def _read(path: str) -> files.SettingsFile:
    file = files.read(Path(path))
    sys.path.append(str(file.path.absolute().parent))  # for the modules that it names
    return file


@contextmanager
def _reported(file: files.SettingsFile | None = None, changes: dict[str, Any] | None = None) -> Iterator[None]:
    """One message and an exit code for anything that is not a bug in ray_rl."""
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except RayRLError as error:
        setting = error.setting if isinstance(error, ConfigError) else None
        place = file.place(setting) if file and setting and not _sets(changes, setting) else None
        typer.echo(f"{type(error).__name__}: {f'{place}: ' if place else ''}{error}", err=True)
        raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None


def _sets(changes: Any, setting: str) -> bool:
    for name in setting.split("."):
        if not isinstance(changes, dict) or name not in changes:
            return False
        changes = changes[name]
    return True


class _Stderr(logging.Handler):
    """Looks up `sys.stderr` each time, so that the live display can lift messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(("Warning: " if record.levelno == logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def main() -> None:
    logging.getLogger("ray_rl").addHandler(_Stderr(logging.WARNING))
    logging.getLogger("ray_rl").propagate = False
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    for stop in (signal.SIGINT, signal.SIGTERM):  # both save, also in a background job, which starts deaf to SIGINT
        signal.signal(stop, signal.default_int_handler)
    sys.path.append(str(Path.cwd()))  # as `python -m` does, for env=my_module:MyEnv
    app(prog_name="ray-rl")
