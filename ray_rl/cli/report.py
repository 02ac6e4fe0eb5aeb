"""`ray-rl report`."""

from typing import Annotated

import typer

from ray_rl.cli.common import reporting_errors


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN_DIR...", help="Runs, or folders of them such as Tune's.")],
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Where to write the page.")] = None,
) -> None:
    """Make one page that shows a run, or compares several."""
    with reporting_errors():
        from ray_rl.report import page

        typer.echo(f"Page: {page.report(runs, out)}")
