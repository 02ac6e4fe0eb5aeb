"""What a search leaves in its folder: best.yaml, the policy, and the page."""

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from ray_rl.config import code, stored, sweeps
from ray_rl.config.plain import plain
from ray_rl.config.settings import ENV_SETTINGS
from ray_rl.config.yaml_format import as_yaml
from ray_rl.core.costs import costs_in_words, excess
from ray_rl.core.intervals import student_interval
from ray_rl.modules.module_spec import MODULE_SETTINGS
from ray_rl.report.comparison_page import ShownComparison, ShownContestant, ShownDifference
from ray_rl.report.page import PAGE
from ray_rl.report.search_page import ShownSearch, ShownTrial, write_search_page
from ray_rl.resolver.trust import with_code_held_back
from ray_rl.search.record import DEFAULTS, SHARES, Record, Run
from ray_rl.search.subject import Subject
from ray_rl.search.verdict import Verdict, difference, finished_runs, metric_in_words
from ray_rl.storage import checkpoint
from ray_rl.storage.choice import choose, chosen_settings
from ray_rl.storage.files import write_atomically, writing

BEST_SETTINGS = "best.yaml"
CHECKPOINTS = checkpoint.BEST.parent
SECRET = "SECRET"

_NOT_FOR_PLAYING = ("algorithm", "callbacks", "loggers", "baselines")

# A search gives its runs other values of these than the user's.
_OF_THE_SEARCH = (
    "local_mode",
    "confirm_best",
    "evaluation_num_env_runners",
    "evaluation_scenarios",
    "evaluation_config",
)


def write_best_settings(root: Path, subject: Subject, record: Record, kept: Run) -> tuple[str, list[str]]:
    """Returns the text, and the names of the secrets that it leaves out.

    Without a `stop` of the user's, it stops after as many steps as the runs took that were confirmed.
    """
    settings = plain(subject.settings(kept.params))
    settings.pop("run_dir", None)
    if not subject.plan.settings.stop:
        steps = round(fmean(run.steps for run in finished_runs(record, kept)))
        settings["stop"] = {"num_env_steps_sampled_lifetime": steps}
    secret_paths = list(_secret_paths(stored.decode(stored.to_json(settings))))
    for path in secret_paths:
        settings = sweeps.without(settings, path)
    secrets = [".".join(map(str, path)) for path in secret_paths]
    text = as_yaml(settings)
    if secrets:
        text = f"# Secrets are left out. Give them on the command line: {', '.join(secrets)}\n{text}"
    with writing(root / BEST_SETTINGS):
        write_atomically(root / BEST_SETTINGS, text.encode())
    return text, secrets


def _secret_paths(values: Any, path: sweeps.Path = ()) -> Iterator[sweeps.Path]:
    if isinstance(values, Mapping):
        for key, value in values.items():
            yield from _secret_paths(value, (*path, key))
    elif not stored.is_whole(values):
        yield path


def write_policy(root: Path, subject: Subject, record: Record, kept: Run) -> None:
    """That of the best run with the kept settings, without its replay."""
    ranked = record.ranked(finished_runs(record, kept))
    if kept.costs:  # a run's policy need not be its final weights, which the record's costs are of
        ranked.sort(key=lambda run: excess(choose(root / run.name).costs))
    chosen = choose(root / ranked[0].name).folder
    saved = checkpoint.read(chosen)
    users = stored.to_json(subject.plan.settings.as_dict())
    settings = saved.settings | {name: users[name] for name in _OF_THE_SEARCH}
    checkpoint.write(replace(saved, settings=settings), root / CHECKPOINTS / chosen.name)
    for name in (checkpoint.BEST, checkpoint.LATEST):
        if name.name != chosen.name:
            shutil.rmtree(root / name, ignore_errors=True)  # from before a resume


def arguments_to_evaluate(root: Path) -> list[str]:
    """For `ray-rl evaluate`, which imports no stored code unasked. A secret that it needs is given as `SECRET`."""
    settings = stored.decode(chosen_settings(root))
    held_back = with_code_held_back({name: value for name, value in settings.items() if name not in _NOT_FOR_PLAYING})
    imports = dict(_placeholders(held_back, "import"))
    arguments = [str(root)]
    if imports.keys() == {("env",)} and "env" not in settings["evaluation_config"]:
        arguments.append(f"env={imports['env',].name}")
    elif imports:
        arguments.append("--trust-code")
    for path, _ in _placeholders(settings, "secret"):
        names = path[1:] if path[0] == "evaluation_config" else path
        if names[0] in (*ENV_SETTINGS, *MODULE_SETTINGS):
            arguments.append(f"{'.'.join(map(str, names))}={SECRET}")
    return list(dict.fromkeys(arguments))


def _placeholders(values: Any, kind: str, path: sweeps.Path = ()) -> Iterator[tuple[sweeps.Path, stored.Placeholder]]:
    """Each with the path of the setting that gives it. A list is given whole."""
    if isinstance(values, stored.Placeholder) and values.kind == kind:
        yield path, values
    elif isinstance(values, Mapping):
        for key, value in values.items():
            yield from _placeholders(key, kind, path)
            yield from _placeholders(value, kind, (*path, key))
    elif isinstance(values, list | tuple | set):
        for item in values:
            yield from ((path, found) for _, found in _placeholders(item, kind))


def write_page(
    root: Path, subject: Subject, record: Record, verdict: Verdict | str, best_settings: str, notes: list[str]
) -> Path:
    """`verdict` is a sentence alone if the search has no result."""
    kept = None
    winner = None
    confirmation = None
    if isinstance(verdict, Verdict):
        kept = _name(verdict.kept.trial)
        if verdict.winner and verdict.seeds:
            winner = _name(verdict.winner.trial)
            confirmation = _confirmation(code.label(subject.plan.settings.env or "a dataset"), record, verdict)
    search = ShownSearch(
        title=f"Search of {title(subject)}",
        verdict=verdict.sentence if isinstance(verdict, Verdict) else verdict,
        metric=metric_in_words(record),
        winner=winner,
        kept=kept,
        defaults=_name(DEFAULTS),
        confirmation=confirmation,
        best_settings=best_settings,
        trials=[_shown(root, subject, run) for run in record.ranked(record.trials)],
        notes=notes,
    )
    with writing(root / PAGE):
        write_search_page(root / PAGE, search)
    return root / PAGE


def title(subject: Subject) -> str:
    settings = subject.plan.settings
    return f"{code.label(settings.algorithm)} on {code.label(settings.env or 'a dataset')}"


def shown_choices(subject: Subject, trial: Run) -> dict[str, Any]:
    return stored.to_json(subject.choices(trial.params))


def _name(trial: int) -> str:
    return f"trial {trial}"


def _shown(root: Path, subject: Subject, trial: Run) -> ShownTrial:
    return ShownTrial(
        name=_name(trial.trial),
        folder=root / trial.name,
        settings=shown_choices(subject, trial),
        score=math.nan if trial.score is None else trial.score,
        curve=[(share, score) for share, score in zip(SHARES, trial.scores, strict=False) if score is not None],
        steps=trial.steps,
        seconds=trial.seconds,
        state="unfinished" if trial.state == "running" else trial.state,
        reason=trial.reason or (costs_in_words(trial.costs) if excess(trial.costs) else ""),
    )


def _confirmation(env: str, record: Record, verdict: Any) -> ShownComparison:
    metric = metric_in_words(record)
    contestants = []
    label = "winner" if verdict.kept is verdict.winner else "challenger"
    for name, runs in zip((label, "defaults"), zip(*verdict.seeds, strict=True), strict=True):
        scores = [run.score for run in runs]
        source = _name(runs[0].trial)
        contestants.append(ShownContestant(name, source, {metric: scores}, {metric: student_interval(scores)}))
    return ShownComparison(
        env=env,
        scenarios=[f"seed {record.seed + 1 + winner.new_seed}" for winner, _ in verdict.seeds],
        paired=True,
        contestants=contestants,
        differences=[ShownDifference(label, "defaults", metric, difference(verdict.seeds), verdict.sentence)],
    )
