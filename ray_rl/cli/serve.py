"""`ray-rl serve`."""

from typing import Annotated

import typer

from ray_rl.cli.common import TrustCode, reporting_errors, settings_argument
from ray_rl.config import files


def command(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder for its best.")],
    settings: Annotated[list[str] | None, settings_argument("Parts of your own: model.core=parts:Mine")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 takes any that is free.")] = 9900,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token in RAY_RL_TOKEN.")
    ] = "127.0.0.1",
    replicas: Annotated[int, typer.Option(min=1, max=1000, help="How many processes act.")] = 1,
    log: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write every decision to Parquet files in this folder or URI.")
    ] = None,
    explore: Annotated[
        bool, typer.Option("--explore", help="Sample actions, instead of taking the likeliest.")
    ] = False,
    explore_level: Annotated[
        float | None,
        typer.Option(
            help="With --explore: the chance of a random choice, or the noise on a Box. Left out, it is as in training."
        ),
    ] = None,
    policy_id: Annotated[str | None, typer.Option(help="Which policy, if there are several.")] = None,
    wrapped: Annotated[bool, typer.Option("--wrapped", help="The callers apply the run's env_wrappers.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Answer POST /act with a checkpoint's policy, on Ray Serve."""
    with reporting_errors():
        from ray_rl.serving.model import Loader
        from ray_rl.serving.service import run

        loader = Loader(
            policy_id=policy_id,
            trust_code=trust_code,
            wrapped=wrapped,
            settings=files.assignments(settings or []),
            explore=explore,
            explore_level=explore_level,
        )
        run(checkpoint, loader, host=host, port=port, replicas=replicas, log=log)
