"""A run's counters, the result dict made from them, and stop conditions on it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from ray_rl.core import tree
from ray_rl.core.errors import ConfigError, suggestion
from ray_rl.core.fragment import Episode

WINDOW = 100  # episodes

OLDER_NAMES = {
    "episode_reward_mean": "episode_return_mean",
    "episode_reward_min": "episode_return_min",
    "episode_reward_max": "episode_return_max",
    "episode_len_mean": "episode_len_mean",
    "policy_reward_mean": "module_episode_returns_mean",
}

Result = dict[str, Any]


@dataclass(frozen=True)
class Progress:
    iteration: int = 0
    time_total_s: float = 0.0
    env_steps: int = 0
    episodes: int = 0
    recent: list[Episode] = field(default_factory=list)  # the last WINDOW episodes, or the last iteration's if more
    restarts: dict[str, int] = field(default_factory=dict)  # by role

    def after(self, env_steps: int, episodes: Sequence[Episode]) -> "Progress":
        return replace(
            self,
            iteration=self.iteration + 1,
            env_steps=self.env_steps + env_steps,
            episodes=self.episodes + len(episodes),
            recent=[*self.recent, *episodes][-max(WINDOW, len(episodes)) :],
        )

    def to_json(self) -> dict[str, Any]:
        recent = [
            [episode.total_return, episode.length, episode.policy_returns, episode.metrics]
            for episode in self.recent[-WINDOW:]
        ]
        return vars(self) | {"recent": recent}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Progress":
        return replace(cls(**data), recent=[Episode(*episode) for episode in data["recent"]])

    def result(self, learners: dict[str, dict[str, float]], policies: Iterable[str], extras: Result) -> Result:
        """`extras` go under "env_runners"."""
        runners = episode_means(self.recent, policies)
        return {
            "training_iteration": self.iteration,
            "time_total_s": self.time_total_s,
            "num_env_steps_sampled_lifetime": self.env_steps,
            "env_runners": runners | {"num_episodes_lifetime": self.episodes, "videos": [], **extras},
            "learners": learners,
            "episodes_total": self.episodes,
            "timesteps_total": self.env_steps,
            **_older_names(runners),
        }


def note_restarts(result: Result, restarts: dict[str, int]) -> None:
    result["restarts"], result["env_runners"]["num_restarts_lifetime"] = restarts, sum(restarts.values())


def episode_means(episodes: Sequence[Episode], policies: Iterable[str]) -> Result:
    returns = [episode.total_return for episode in episodes]
    return {
        "episode_return_mean": _mean(returns),
        "episode_return_min": min(returns, default=math.nan),
        "episode_return_max": max(returns, default=math.nan),
        "episode_len_mean": _mean([episode.length for episode in episodes]),
        "module_episode_returns_mean": {
            policy: _mean([value for episode in episodes for value in episode.policy_returns.get(policy, ())])
            for policy in policies
        },
    } | _custom_metrics(episodes)


def _custom_metrics(episodes: Sequence[Episode]) -> Result:
    metrics: Result = {}
    for name in dict.fromkeys(name for episode in episodes for name in episode.metrics):
        values = [episode.metrics[name] for episode in episodes if name in episode.metrics]
        metrics |= {f"{name}_mean": fmean(values), f"{name}_min": min(values), f"{name}_max": max(values)}
    return {"custom_metrics": metrics} if metrics else {}


def evaluation_result(
    episodes: Sequence[Episode], policies: Iterable[str], iteration: int, videos: list[Any]
) -> Result:
    counts = {"num_episodes": len(episodes), "num_episodes_capped": sum(episode.capped for episode in episodes)}
    means = episode_means(episodes, policies)
    return {"env_runners": means | counts, "weights_iteration": iteration, "videos": videos, **_older_names(means)}


def score_of(means: Result, trained: Sequence[str]) -> tuple[str, float]:
    """What ranks checkpoints, and its name: the return, less the part that frozen policies earned."""
    by_policy = means["module_episode_returns_mean"]
    if len(trained) == len(by_policy):
        return "episode_return_mean", means["episode_return_mean"]
    played = [by_policy[name] for name in trained if not math.isnan(by_policy[name])]
    return f"module_episode_returns_mean/{'+'.join(trained)}", sum(played) if played else math.nan


def check_stop(stop: Mapping[str, float], example: Result) -> None:
    """Refuse a condition that no result could ever meet."""
    known = [key for key, value in tree.flatten(example).items() if isinstance(value, int | float)]
    for key in stop:
        if key not in known:
            off = key.startswith("evaluation/") and "evaluation" not in example
            nested = [name for name in known if name.endswith(f"/{key}")]
            hint = " Set evaluation_interval." if off else suggestion(nested[0] if nested else key, known)
            raise ConfigError(f"stop: results have no {key!r}.{hint}", "stop")


def stop_reason(stop: Mapping[str, float], result: Result) -> str | None:
    values = tree.flatten(result)
    return next(
        (f"{key} reached {limit:.10g}" for key, limit in stop.items() if values.get(key, math.nan) >= limit), None
    )


def _older_names(means: Result) -> Result:
    return {old: copy(means[new]) for old, new in OLDER_NAMES.items()}


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else math.nan
