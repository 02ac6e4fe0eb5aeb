"""A run's results as a table, and a few facts on where it stands."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ray_rl.config import code
from ray_rl.config.secrets import hide
from ray_rl.core import Result
from ray_rl.pipeline.iteration import Progress
from ray_rl.report.names import FlatNames
from ray_rl.report.timeline import Timeline
from ray_rl.rllib.synonyms import OLDER_NAMES
from ray_rl.training.plan import Plan

if TYPE_CHECKING:
    import pandas

_FIRST_COLUMNS = ("training_iteration", "num_env_steps_sampled_lifetime", "time_total_s")


def history_table(results: Iterable[Result]) -> "pandas.DataFrame":
    """A row for each result. A round of evaluation is in the row of the weights that played, and in no other."""
    import pandas

    names = FlatNames("/")
    timeline = Timeline()
    rows: dict[int, dict[str, Any]] = {}
    for result in results:
        now, rounds = timeline.add(result)
        rows[now.iteration] = _cells(names.flatten(_without_older_names({**result, "evaluation": {}})))
        for each in rounds:
            if each.scores and each.is_new and each.moment.iteration in rows:
                scores = names.flatten({"evaluation": _without_older_names(each.scores)})
                rows[each.moment.iteration] |= _cells(scores)
    columns = dict.fromkeys(_FIRST_COLUMNS)
    for row in rows.values():
        columns |= dict.fromkeys(row)
    return pandas.DataFrame(list(rows.values()), columns=list(columns))


def summary_of(plan: Plan, progress: Progress) -> dict[str, object]:
    settings = plan.settings
    facts: dict[str, object] = {"algorithm": f"{code.label(settings.algorithm)} ({settings.framework})"}
    if settings.env is not None:
        facts["env"] = hide(code.label(settings.env))
    if settings.external_env:
        facts["env"] = f"simulators that call {settings.external_env.url}"
    if plan.dataset or plan.prefill:
        facts["dataset"] = hide(getattr(settings, "input", ""))
    if plan.multi_agent:
        facts["policies"] = ", ".join(plan.policies)
    facts["iteration"] = f"{progress.iteration:,}"
    facts["env steps"] = f"{progress.env_steps:,}"
    if progress.recent and not settings.self_play:
        facts["training return"] = f"{fmean(episode.total_return for episode in progress.recent):.4g}"
    return facts


def _without_older_names(section: Any) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in OLDER_NAMES}


def _cells(flat: dict[str, Any]) -> dict[str, Any]:
    """Numbers and text, without lists such as the videos. A file has null for NaN."""
    plain = {key: value for key, value in flat.items() if isinstance(value, int | float | str | None)}
    return {key: math.nan if value is None else value for key, value in plain.items()}
