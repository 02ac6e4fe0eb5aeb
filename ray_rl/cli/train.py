"""`ray-rl train`."""

import os
import shlex
from typing import Annotated

import typer

from ray_rl.cli.common import TrustCode, read_settings_file, reporting_errors
from ray_rl.config import files
from ray_rl.config.parse import override, refuse_unscheduled_evaluation
from ray_rl.config.rllib.aliases import canonical


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE] [KEY=VALUE]...", help="A YAML, JSON or TOML file, then settings over it."),
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in run_dir, or the newest.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Train an agent: ray-rl train env=CartPole-v1 model.use_lstm=true stop.training_iteration=20"""
    arguments, file = list(arguments or []), None
    with reporting_errors():
        if arguments and ("=" not in arguments[0] or os.path.isfile(arguments[0])):
            file = read_settings_file(arguments.pop(0))
        changes = canonical(files.assignments(arguments)) | ({"local_mode": True} if local else {})
    with reporting_errors(file, changes):
        from ray_rl.training.trainer import Trainer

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
