"""`ray-rl evaluate`."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Annotated, Any

import typer

from ray_rl.cli.common import TrustCode, reporting_errors
from ray_rl.config import files
from ray_rl.config.secrets import hide
from ray_rl.core import EvaluationResult
from ray_rl.core.errors import ConfigError

_SETTING = re.compile(r"[^/\\=]*=")
_MORE = typer.Argument(
    metavar="[CHECKPOINT]... [KEY=VALUE]...", help="More to compare it with, and then settings: seed=1 explore=true"
)
_EPISODES = typer.Option(min=1, help="How many each plays. By default 100, or for one checkpoint its run's own number.")
_BASELINE = typer.Option(metavar="NAME=module:name", help="Compare with this function or class, or with `random`.")
_PAGE = typer.Option(metavar="DIR", help="Write a page here, with videos of the scenarios where two differ most.")


def command(
    checkpoint: Annotated[str, typer.Argument(help="A checkpoint, or a run's folder for its best.")],
    more: Annotated[list[str] | None, _MORE] = None,
    episodes: Annotated[int | None, _EPISODES] = None,
    baseline: Annotated[list[str] | None, _BASELINE] = None,
    table: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Write a row for each episode or estimate.")
    ] = None,
    page: Annotated[str | None, _PAGE] = None,
    record: Annotated[str | None, typer.Option(metavar="DIR", help="Record the episodes into this folder.")] = None,
    render: Annotated[bool, typer.Option("--render", help="Show the episodes in a window, in real time.")] = False,
    dataset: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the episodes as a Minari dataset.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Score checkpoints and baselines on the same fresh episodes, and say whether they differ.

    With input=LOG, or for runs that learned from a log and had no env, estimate their returns from that log instead.
    """
    with reporting_errors():
        from ray_rl.comparison.entry import estimate, has_only_a_log
        from ray_rl.comparison.page import page_folder
        from ray_rl.comparison.play import play_all
        from ray_rl.comparison.table import table_path
        from ray_rl.report.terminal import video_line
        from ray_rl.training.evaluation.contest import Request, plan_contest

        paths, assignments = _paths_and_settings([checkpoint, *(more or ())])
        contestants = _contestants(paths, baseline or ())
        alone = len(contestants) == 1
        changes = files.assignments(assignments)
        table_file = None if table is None else table_path(table)
        folder = None if page is None else page_folder(page)
        if has_only_a_log(contestants, changes):
            of_play = {"--episodes": episodes, "--record": record, "--render": render, "--dataset": dataset}
            estimates = estimate(contestants, changes, of_play, folder, trust_code=trust_code)
            typer.echo(estimates)
            if table_file:
                typer.echo(f"Table: {estimates.to_csv(table_file)}")
            return

        request = Request(
            episodes,
            runs_own_duration=alone,
            record=record,
            render=render,
            dataset=dataset,
            replays=folder is not None,
            trust_code=trust_code,
        )
        comparison, rounds = play_all(plan_contest(contestants, changes, request), folder)

        results = {name: played.result() for name, played in rounds.items()}
        if alone and paths:
            typer.echo(_means_line(*results.values()))
        typer.echo(comparison)
        for name, result in results.items():
            for line in _agents_lines(result):
                typer.echo(line if alone else f"{name}: {line}")
        videos = [video for result in results.values() for video in result["videos"]]
        for video in videos:
            typer.echo(video_line(video))
        if table_file:
            typer.echo(f"Table: {comparison.to_csv(table_file)}")
        if dataset is not None:
            typer.echo(f"Dataset: {dataset}")
        if record and not videos:
            raise typer.Exit(1)  # the cause has been logged


def _paths_and_settings(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """A sweep's folders have `=` in their names. A stray word after a setting is left for its parser to refuse."""
    paths: list[str] = []
    settings: list[str] = []
    for argument in arguments:
        if (
            os.path.exists(argument)
            or "://" in argument.partition("=")[0]
            or not (settings or _SETTING.match(argument))
        ):
            paths.append(argument)
        else:
            settings.append(argument)
    return paths, settings


def _contestants(paths: Sequence[str], baselines: Sequence[str]) -> dict[str, Any]:
    """A checkpoint is named by its path, as it was typed."""
    contestants: dict[str, Any] = {}
    for path in paths:
        names = (hide(path) if number == 1 else f"{hide(path)} ({number})" for number in count(1))
        contestants[next(name for name in names if name not in contestants)] = {"checkpoint": path}
    for baseline in baselines:
        name, equals, player = baseline.partition("=")
        if not name or (equals and not player):
            raise ConfigError(f"--baseline is {baseline!r}. Write NAME=module:name, or NAME=random.")
        if name in contestants:
            raise ConfigError(f"two contestants are named {name!r}. Give --baseline another name.")
        contestants[name] = player or name
    if not contestants:
        raise ConfigError("there is nothing to evaluate. Give a checkpoint or a run's folder, or --baseline.")
    return contestants


def _means_line(result: EvaluationResult) -> str:
    from ray_rl.comparison.wording import counted

    scores = result["env_runners"]
    return (
        f"Mean return {scores['episode_return_mean']:.6g} and length {scores['episode_len_mean']:.6g} over "
        f"{counted(scores['num_episodes'], 'episode')}, with the weights of iteration {result['weights_iteration']}."
    )


def _agents_lines(result: EvaluationResult) -> Iterator[str]:
    from ray_rl.report.terminal import by_policy_line, record_line

    by_policy = result["env_runners"]["module_episode_returns_mean"]
    if len(by_policy) > 1:
        yield f"Mean return of an agent, by policy: {by_policy_line(by_policy)}."
    for name, games in result.get("opponents", {}).items():
        yield f"Games {record_line((name, games))}, which is an Elo lead of {games['elo']:+.0f}."
