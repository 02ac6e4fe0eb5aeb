"""When a score means something: it rests on enough episodes, and is compared only with those of the same task."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ray_rl.config import stored
from ray_rl.config.settings import ENV_SETTINGS
from ray_rl.core import tree
from ray_rl.env_runners.env_changes import ASSIGN
from ray_rl.pipeline.iteration import Progress
from ray_rl.storage.checkpoint import Checkpoint
from ray_rl.training.plan import Plan

logger = logging.getLogger(__name__)

_LEAST_EPISODES = 10
_OVER_EPISODES = re.compile(
    r"(env_runners/)?(episode_(return|reward|len)_(mean|min)|custom_metrics/.+_(mean|min)|\w+_(returns?|reward)_mean/.+)"
    r"|env_runners/(success_rate|(?!weight_lag_mean).+_mean)"
)
_OF_A_ROUND = (
    "evaluation_scenarios",
    "evaluation_duration",
    "evaluation_duration_unit",
    "evaluation_max_episode_steps",
)


def rests_on_episodes(key: str) -> bool:
    """Whether this result key sums up the recent training episodes, so that a few lucky ones could flatter it."""
    return bool(_OVER_EPISODES.fullmatch(key))


def episodes_needed(plan: Plan, progress: Progress) -> int:
    """The `num_episodes_lifetime` from which the training means count, for a run that goes on from `progress`.

    The first episodes to end are the shortest, which are no fair sample. So it takes as many as there are envs, too.
    """
    least = min(_LEAST_EPISODES, plan.settings.metrics_num_episodes_for_smoothing)
    of_other_tasks = progress.episodes - len(progress.recent) if len(progress.recent) < least else 0
    return of_other_tasks + max(least, plan.total_envs)


def starting_progress(plan: Plan, start: Checkpoint | None) -> Progress:
    """The counters that a run starts with. Episodes of another task have no place in its means."""
    if start is None:
        return Progress()
    progress = Progress.from_json(start.progress)
    if start.settings["info_metrics"] != plan.settings.info_metrics:  # a sum must not be averaged with a max
        progress = replace(progress, recent=[replace(each, info={}, info_read=False) for each in progress.recent])
    if plan.settings.cost_limits.keys() - start.cost_limits.keys():  # a return means little without its costs
        progress = replace(progress, recent=[])
    before = training_task(start.settings)
    now = training_task(stored.to_json(plan.settings.as_dict()))
    if before == now:
        return progress
    changed = [name for name in ("env", "env_config", "env_wrappers") if before[name] != now[name]]
    if changed and start.replay and plan.pipeline.store.keeps_steps and plan.pipeline.source.steps_envs:
        logger.warning(
            "The replay's steps were taken with another %s, and are learned from until new ones replace them. For an "
            "empty replay, make a new run with checkpoint=PATH.",
            changed[0],
        )
    if "env_config" in changed and progress.env_calls:  # which would overrule it unseen
        logger.warning(
            "env_config has changed, so the new envs are not given the earlier changes to %s. Make again those that "
            "you still want.",
            ", ".join(sorted({_changed_by(call) for call in progress.env_calls})),
        )
        progress = replace(progress, env_calls=[])
    return replace(progress, recent=[])


def _changed_by(call: Mapping[str, Any]) -> str:
    """The method of a stored call of the envs, or the attribute that it assigns."""
    if call["method"] == ASSIGN:
        path = call["arguments"][0]
        return str(path[-1])
    return call["method"]


def training_task(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of stored settings, those that decide what a given policy earns in training."""
    task = stored.without_secrets({name: settings[name] for name in ENV_SETTINGS})
    multiagent = settings["multiagent"]
    task["multiagent"] = {"policy_mapping_fn": multiagent["policy_mapping_fn"]}
    task["players"] = _players(multiagent["policies"] or {})
    return task


def evaluation_task(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of stored settings, those that decide what a given policy scores in an evaluation round."""
    task = training_task(settings) | {"explore": False, "use_memory": True}
    overrides = {name: value for name, value in settings["evaluation_config"].items() if name in task}
    overrides = stored.without_secrets(overrides)
    if overrides.get("env", task["env"]) != task["env"]:
        task["env_config"] = {}
    task = tree.merge(task, overrides) | {name: settings[name] for name in _OF_A_ROUND}
    if self_play := settings["self_play"]:
        task["opponents"] = _players(self_play["opponents"])
    return task


def _players(policies: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Where each policy comes from that is not the run's own."""
    players = {}
    for name, entry in policies.items():
        for key in ("scripted", "checkpoint", "policy_id"):
            if key in entry:
                players[f"{name}/{key}"] = entry[key]
    return players
