"""A comparison's page. Its videos are filmed by playing again the scenarios where two contestants differ most."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from ray_rl.comparison.estimation.result import Estimates
from ray_rl.comparison.result import Comparison
from ray_rl.comparison.wording import RETURN, counted
from ray_rl.core.errors import ConfigError
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient
from ray_rl.report.comparison_page import (
    ShownComparison,
    ShownContestant,
    ShownDifference,
    check_comparison_page,
    write_comparison_page,
)
from ray_rl.report.page import PAGE
from ray_rl.storage.files import writing_output
from ray_rl.training.evaluation.contest import Contest, local_folder
from ray_rl.training.evaluation.standalone import play
from ray_rl.video.trace_sheet import TRACE

_SCENARIOS = 3  # that are filmed for each pair of contestants
_SAME_RETURN = 1e-3  # as a share. A network's last bits depend on how many envs it acts for at once

Videos = dict[str, dict[int, Path]]  # by contestant, and by the scenario's place


def page_folder(given: str | Path) -> Path:
    """Make the folder, so that one that cannot take a page is refused before any episode is played."""
    folder = local_folder(given, "a page is written")
    if folder.suffix == ".html":
        raise ConfigError(f"a page has videos beside it, so name a folder for it, and not {folder.name}.")
    with writing_output(f"a page in {folder}"):
        check_comparison_page(folder / PAGE)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_page(folder: Path, comparison: Comparison, contest: Contest, runners: EnvRunnerClient) -> Path:
    """Why any video is missing is added to the comparison's notes."""
    runners.downloader.folder = folder / "videos"
    videos, gap = _film(comparison, contest, runners)
    if gap:
        comparison.notes.append(gap)
    with writing_output(f"a page in {folder}"):
        write_comparison_page(folder / PAGE, _shown(comparison, videos))
    return folder / PAGE


def write_estimates_page(folder: Path, estimates: Estimates) -> Path:
    """One that has no estimate is only named, in a note that says why."""
    contestants = [
        ShownContestant(name, estimates.described(name), {RETURN: []}, {RETURN: estimates.mean(name)})
        for name in estimates.known
    ]
    differences = [
        ShownDifference(first, second, RETURN, estimates.difference(first, second), estimates.verdict(first, second))
        for first, second in estimates.listed_pairs()
    ]
    notes = [*estimates.strays.values(), *estimates.notes]
    basis = f"{estimates.basis} Returns are over at most {counted(estimates.horizon, 'step')}."
    shown = ShownComparison("", [], True, contestants, differences, notes, estimated_from=basis)
    with writing_output(f"a page in {folder}"):
        write_comparison_page(folder / PAGE, shown)
    return folder / PAGE


def _film(comparison: Comparison, contest: Contest, runners: EnvRunnerClient) -> tuple[Videos, str]:
    """The videos, and a sentence on any that are missing. One is kept only if it shows the episode that was scored."""
    if not comparison.paired:
        return {}, "There are no videos, since this env cannot play a scenario again as it was."
    wanted = _worth_seeing(comparison)
    if not wanted:
        return {}, "There are no videos, since the returns differ in no scenario."

    videos: Videos = defaultdict(dict)
    causes = []
    for name, places in wanted.items():
        replay = play(contest, runners, name, only=places)
        filmed = replay.videos()
        for place, episode in zip(places, replay.episodes(), strict=True):
            if place not in filmed:
                causes.append(" ".join(runners.downloader.problems).removeprefix("VideoError: ") or "filming failed.")
            elif math.isclose(
                contest.spec.selection.score(episode), comparison.values[name][RETURN][place], rel_tol=_SAME_RETURN
            ):
                videos[name][place] = Path(filmed[place]["path"])
            else:
                causes.append(f"{name} earned another return when it played a scenario again.")
                video = Path(filmed[place]["path"])
                video.unlink()
                video.with_suffix(TRACE).unlink(missing_ok=True)
    if not causes:
        return videos, ""
    lack = "Some videos are missing" if videos else "There are no videos"
    return videos, f"{lack}: {' '.join(dict.fromkeys(causes))}"


def _worth_seeing(comparison: Comparison) -> dict[str, list[int]]:
    """The places of the scenarios to film each contestant in. One that is alone gets its worst and its best."""
    returns = {name: own[RETURN] for name, own in comparison.values.items()}
    if len(returns) == 1:
        return {name: sorted({int(own.argmin()), int(own.argmax())}) for name, own in returns.items()}
    wanted: dict[str, set[int]] = defaultdict(set)
    for first, second in comparison.listed_pairs():
        gaps = np.abs(returns[first] - returns[second])
        for place in np.argsort(-gaps, kind="stable")[:_SCENARIOS].tolist():
            if gaps[place]:
                wanted[first].add(place)
                wanted[second].add(place)
    return {name: sorted(places) for name, places in wanted.items()}


def _shown(comparison: Comparison, videos: Videos) -> ShownComparison:
    contestants = [
        ShownContestant(
            name=name,
            source=comparison.sources[name],
            values={metric: values.tolist() for metric, values in own.items()},
            means={metric: comparison.mean(name, metric) for metric in own},
            videos=videos.get(name, {}),
        )
        for name, own in comparison.values.items()
    ]
    differences = []
    for first, second in comparison.listed_pairs():
        for metric in comparison.metrics:
            interval = comparison.difference(first, second, metric)
            verdict = comparison.verdict(first, second, metric)
            differences.append(ShownDifference(first, second, metric, interval, verdict))
    return ShownComparison(
        env=comparison.env,
        scenarios=[f"seed {scenario}" for scenario in comparison.scenarios],
        paired=comparison.paired,
        contestants=contestants,
        differences=differences,
        notes=[*comparison.on_limits(), *comparison.notes],
    )
