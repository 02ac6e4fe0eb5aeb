"""`ray-rl watch`."""

from typing import Annotated

import typer

from ray_rl.cli.common import reporting_errors


def command(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN_DIR...", help="Runs, or folders in which runs are or will be.")
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. By default, any that is free.")
    ] = 0,
) -> None:
    """Serve a page that follows runs as they train."""
    with reporting_errors():
        from ray_rl.report.server import HOST, server_of

        server = server_of(runs, port)
        typer.echo(f"Watching at http://{HOST}:{server.port}/ until Ctrl-C.")
        server.serve_forever()
