"""`compare`: contestants play an env, or with only a log, their returns are estimated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_rl.comparison.estimation.result import Estimates
from ray_rl.comparison.page import page_folder, write_estimates_page
from ray_rl.comparison.play import play_all
from ray_rl.comparison.result import Comparison
from ray_rl.config.needs import no_effect
from ray_rl.core.errors import CheckpointError
from ray_rl.rllib.settings.translation import canonical
from ray_rl.storage.choice import chosen_settings
from ray_rl.training.evaluation.contest import Request, contestant_entries, plan_contest


def compare(
    contestants: Mapping[str, Any],
    episodes: int | None = None,
    *,
    page: str | Path | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Comparison | Estimates:
    """Play each contestant on the same fresh scenarios, and say whether they differ.

    A contestant is a checkpoint or a run's folder, a `Policy`, `"random"`, a function of the observation, or a class
    with `act` and `reset`. Each plays 100 `episodes`, unless `evaluation_scenarios` lists them. The env is that of the
    checkpoints, unless `env` gives one. Other `settings` include `env_config`, `info_metrics` and `seed`.
    A run's costs are shown beside its limits, which `constraints` replaces.

    `page` is a folder for a page, with videos of the scenarios where two contestants differ most. The episodes are
    played on actors if Ray is connected or `evaluation_num_env_runners` is given, and otherwise in this process.

    With `input`, or if the checkpoints' runs learned from a log and had no env, nothing is played. The result is then
    `Estimates`, [from that log](evaluation.md#estimates-from-a-log).
    """
    folder = None if page is None else page_folder(page)
    if has_only_a_log(contestants, settings):
        return estimate(contestants, settings, {"episodes": episodes}, folder, trust_code=trust_code)
    request = Request(episodes, may_use_cluster=True, replays=folder is not None, trust_code=trust_code)
    comparison, _ = play_all(plan_contest(contestants, settings, request), folder)
    return comparison


def has_only_a_log(contestants: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
    """Whether one is given, or else no env is known and a checkpoint's run learned from one."""
    settings = canonical(settings)
    if "input" in settings or "env" in settings:
        return "input" in settings
    found = False
    for entry in contestant_entries(contestants, settings).values():
        if "checkpoint" not in entry:
            continue
        try:
            stored = chosen_settings(entry["checkpoint"])
        except CheckpointError:
            return False  # planning the contest says which contestant it is
        if stored["evaluation_config"].get("env", stored["env"]) is not None:
            return False
        found = found or bool(stored.get("input"))
    return found


def estimate(
    contestants: Mapping[str, Any],
    settings: Mapping[str, Any],
    of_play: Mapping[str, Any],
    page: Path | None,
    *,
    trust_code: bool,
) -> Estimates:
    """`of_play` are the caller's options that only playing has a use for."""
    from ray_rl.comparison.estimation.run import estimate_all  # SciPy's parts are slow to import

    for option, value in of_play.items():
        if value is not None and value is not False:
            raise no_effect(option, "returns are estimated from a log, and no episode is played. To play, give an env")
    estimates = estimate_all(contestants, canonical(settings), trust_code=trust_code)
    if page:
        estimates.page = write_estimates_page(page, estimates)
    return estimates
