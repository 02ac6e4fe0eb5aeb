"""Playing the contestants, and gathering their episodes' numbers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ray_rl.comparison.page import write_page
from ray_rl.comparison.result import Comparison
from ray_rl.comparison.table import COLUMNS
from ray_rl.comparison.wording import RETURN, counted
from ray_rl.config import stored
from ray_rl.core import Episode
from ray_rl.core.fragment import SUCCESS
from ray_rl.core.scenario import Scenario
from ray_rl.env_runners.runner_spec import EnvRunnerSpec
from ray_rl.env_runners.sampling.info_metrics import never_given
from ray_rl.env_runners.sampling.self_play import Seating
from ray_rl.training.evaluation.contest import Contest
from ray_rl.training.evaluation.round import EvaluationRound
from ray_rl.training.evaluation.standalone import play, runners_for

_LONGEST_OPTIONS = 120  # characters, in a scenario's name
_UNPAIRED = (
    "The differences are not paired, so their intervals are wider: {env} does not play a scenario the same way each "
    "time, since it ignores its seed or has one seed for all its envs."
)


def play_all(contest: Contest, page: Path | None) -> tuple[Comparison, dict[str, EvaluationRound]]:
    """The comparison, and each contestant's round. With a `page`, the contest must have been planned for replays."""
    with runners_for(contest) as runners:
        rounds = {name: play(contest, runners, name) for name in contest.contestants}
        comparison = _comparison(contest, rounds)
        if page:
            comparison.page = write_page(page, comparison, contest, runners)
    return comparison, rounds


def _comparison(contest: Contest, rounds: Mapping[str, EvaluationRound]) -> Comparison:
    spec = contest.spec
    episodes = {name: played.episodes() for name, played in rounds.items()}
    seen = dict.fromkeys(key for own in episodes.values() for episode in own for key in episode.info)
    keys = list({**contest.settings.info_metrics, **seen})
    last = list(rounds.values())[-1]

    notes = list(contest.notes)
    if len(rounds) > 1 and not last.paired:
        notes.append(_UNPAIRED.format(env=spec.env.name))
    for name, own in episodes.items():
        notes += _gaps(name, own, keys, spec.max_episode_steps)
    everyones = [episode for own in episodes.values() for episode in own]
    for key, found in never_given(contest.settings.cost_limits, everyones).items():
        notes.append(f"No step's info had {key!r}, so that cost counts as 0. {found}")
    return Comparison(
        env=spec.env.name,
        scenarios=_scenario_names(last.scenarios(), spec),
        values={name: _values(own, keys, spec) for name, own in episodes.items()},
        sources=contest.sources,
        paired=last.paired,
        notes=notes,
        limits={name: {_column(key): limit for key, limit in own.items()} for name, own in contest.limits.items()},
    )


def _values(episodes: Sequence[Episode], keys: Sequence[str], spec: EnvRunnerSpec) -> dict[str, np.ndarray]:
    values = {
        RETURN: np.array([spec.selection.score(episode) for episode in episodes], float),
        "length": np.array([episode.length for episode in episodes]),
    }
    for key in keys:
        values[_column(key)] = np.array([_info(episode, key) for episode in episodes], float)
    return values


def _column(key: str) -> str:
    return f"info/{key}" if key in COLUMNS else key


def _info(episode: Episode, key: str) -> float:
    """An env may give `is_success` only when it is true."""
    return episode.info.get(key, 0.0 if key == SUCCESS else math.nan)


def _gaps(name: str, episodes: Sequence[Episode], keys: Sequence[str], max_steps: int) -> list[str]:
    """Sentences on what a contestant's numbers leave out."""
    notes = []
    if capped := sum(episode.capped for episode in episodes):
        notes.append(
            f"{name} had {counted(capped, 'episode')} ended at {max_steps:,} steps (evaluation_max_episode_steps), and "
            "the returns count only those steps."
        )
    for key in keys:
        if missing := sum(math.isnan(_info(episode, key)) for episode in episodes):
            notes.append(f"{name} had no {key} in {counted(missing, 'episode')}, which its mean leaves out.")
    return notes


def _scenario_names(scenarios: Sequence[Scenario], spec: EnvRunnerSpec) -> list[int | str]:
    """Each one's seed. Where that does not say it all, text that also has its options and, in self-play, its match."""
    seeds: list[int | str] = [scenario.seed for scenario in scenarios]
    if not (spec.seats or any(scenario.options for scenario in scenarios)):
        return _numbered_apart(seeds)
    names: list[int | str] = []
    for number, scenario in enumerate(scenarios):
        parts = [str(scenario.seed)]
        if scenario.options:
            options = stored.to_json(scenario.options)  # without secrets
            parts.append(str(options)[1:-1][:_LONGEST_OPTIONS].replace("'", ""))
        if spec.seats:
            seat, opponent = Seating(spec.seats, spec.opponents).match(number)
            parts.append(f"as {seat} against {opponent}")
        names.append(", ".join(parts))
    return _numbered_apart(names)


def _numbered_apart(names: list[int | str]) -> list[int | str]:
    """A table is pivoted on its scenarios, so no two may have one name. Long options may differ only at their ends."""
    uses: Counter[int | str] = Counter()
    apart: list[int | str] = []
    for name in names:
        uses[name] += 1
        apart.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return apart
