"""`ray-rl evaluate`."""

from typing import Annotated

import typer

from ray_rl.cli.common import TrustCode, reporting_errors, settings_argument
from ray_rl.config import files


def command(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder for its latest.")],
    settings: Annotated[list[str] | None, settings_argument("As in evaluation_config: seed=1 explore=true")] = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="How many. The run's own number by default.")] = None,
    record: Annotated[str | None, typer.Option(metavar="DIR", help="Record the episodes into this folder.")] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the episodes in a window, in real time.")] = False,
    dataset: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the episodes as a Minari dataset.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Play a checkpoint's policy in this process and print its score."""
    with reporting_errors():
        from ray_rl.report.terminal import by_policy_line, record_line, video_line
        from ray_rl.training.evaluation.standalone import evaluate_checkpoint

        changes = files.assignments(settings or [])
        result = evaluate_checkpoint(
            checkpoint, changes, episodes=episodes, record=record, render=render, dataset=dataset, trust_code=trust_code
        )
        scores = result["env_runners"]
        played = "1 episode" if scores["num_episodes"] == 1 else f"{scores['num_episodes']} episodes"
        typer.echo(
            f"Mean return {scores['episode_return_mean']:.6g} and length {scores['episode_len_mean']:.6g} over "
            f"{played}, with the weights of iteration {result['weights_iteration']}."
        )
        if len(scores["module_episode_returns_mean"]) > 1:
            typer.echo(f"Mean return of an agent, by policy: {by_policy_line(scores['module_episode_returns_mean'])}.")
        for name, played_against in result.get("opponents", {}).items():
            typer.echo(
                f"Games {record_line((name, played_against))}, which is an Elo lead of {played_against['elo']:+.0f}."
            )
        for video in result["videos"]:
            typer.echo(video_line(video))
        if dataset is not None:
            typer.echo(f"Dataset: {dataset}")
        if record and not result["videos"]:
            raise typer.Exit(1)  # the cause has been logged
