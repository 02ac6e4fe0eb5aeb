"""`ray-rl export`: `graph.py` builds a policy as one torch module, and `onnx_file.py` writes it as ONNX."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ray_rl.cli.common import TrustCode, reporting_errors, settings_argument
from ray_rl.config import files


def command(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder for its best.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    settings: Annotated[list[str] | None, settings_argument("Parts of your own: model.core=parts:Mine")] = None,
    policy_id: Annotated[str | None, typer.Option(help="Which policy, if there are several.")] = None,
    wrapped: Annotated[
        bool, typer.Option("--wrapped", help="The program that runs the file applies the run's env_wrappers.")
    ] = False,
    distribution: Annotated[
        bool, typer.Option("--distribution", help="Also give the action's probabilities, or its mean and deviation.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write a checkpoint's policy as ONNX, from the env's observation to the env's action."""
    with reporting_errors(), _no_garbage_collection():
        from ray_rl.cli.export.onnx_file import export

        changes = files.assignments(settings or [])
        interface = export(
            checkpoint,
            out,
            changes,
            policy_id=policy_id,
            trust_code=trust_code,
            wrapped=wrapped,
            distribution=distribution,
        )
        typer.echo(f"Wrote {out}.")
        for heading, lines in interface.items():
            typer.echo("\n  ".join([f"{heading.capitalize()}:", *lines]))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Torch's exporter makes a great many objects that stay. Looking through them takes a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or Python would look through them as it exits
        gc.enable()
