"""Reading a result: the scores that rank it, its rounds of evaluation and its videos."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.core.result import VALIDATION_LOSS, EnvRunnerResult, EvaluationResult, Result, VideoResult


def score_of(means: EnvRunnerResult, trained: Sequence[str]) -> tuple[str, float]:
    """The name and value of the metric that ranks checkpoints: the return, less what frozen policies earned."""
    by_policy = means["module_episode_returns_mean"]
    if len(trained) == len(by_policy):
        return "episode_return_mean", means["episode_return_mean"]
    played = [by_policy[name] for name in trained if not math.isnan(by_policy.get(name, math.nan))]
    return f"module_episode_returns_mean/{'+'.join(trained)}", sum(played) if played else math.nan


def validation_loss(result: Mapping[str, Any]) -> float | None:
    """None unless the result is that of an iteration of offline training."""
    return result.get("learners", {}).get(DEFAULT_POLICY, {}).get(VALIDATION_LOSS)


def joined_rounds(latest: EvaluationResult, new: Sequence[EvaluationResult]) -> EvaluationResult:
    """A result's `evaluation`: the latest scores, the videos of all the new rounds, and the scores that are overtaken.

    Rounds that run beside training end when they do, so an iteration may have none of its own, or several.
    """
    joined = deepcopy(latest)
    joined["videos"] = []
    for each in deepcopy(new):
        joined["videos"] += each["videos"]
        if each["weights_iteration"] != latest["weights_iteration"]:
            joined.setdefault("earlier_rounds", []).append(each | {"videos": []})
    return joined


def rounds_in(evaluation: EvaluationResult) -> list[EvaluationResult]:
    """The scores that `joined_rounds` joined, the oldest first. For their videos, use `videos_by_weights`."""
    return [*evaluation.get("earlier_rounds", ()), evaluation]


def videos_by_weights(videos: Iterable[VideoResult]) -> dict[int, list[VideoResult]]:
    """By the iteration of the weights that played."""
    grouped: dict[int, list[VideoResult]] = {}
    for video in videos:
        grouped.setdefault(video["weights_iteration"], []).append(video)
    return grouped


def videos_in(result: Result) -> list[VideoResult]:
    """Those of training, and then those of evaluation."""
    videos = list(result["env_runners"]["videos"])
    if "evaluation" in result:
        videos += result["evaluation"]["videos"]
    return videos
