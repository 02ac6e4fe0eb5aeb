"""The `Result` of an iteration, and that of an evaluation round."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from statistics import fmean
from typing import Any

from ray_rl.core import EnvRunnerResult, Episode, EvaluationResult, Result, VideoResult
from ray_rl.core.fragment import DEFAULT_POLICY
from ray_rl.core.result import VALIDATION_LOSS, OpponentResult
from ray_rl.pipeline.iteration import Iteration as Iteration
from ray_rl.pipeline.iteration import IterationLength as IterationLength
from ray_rl.pipeline.iteration import Progress as Progress

OLDER_NAMES = {
    "episode_reward_mean": "episode_return_mean",
    "episode_reward_min": "episode_return_min",
    "episode_reward_max": "episode_return_max",
    "episode_len_mean": "episode_len_mean",
    "policy_reward_mean": "module_episode_returns_mean",
}
_MOST_AGENTS = 64  # that each have a mean return. An env that keeps making new ones would fill every result
POINTS = {"win": 1.0, "draw": 0.5, "loss": 0.0}
ELO_SCALE = 400 / math.log(10)  # rating points for each unit of log-odds


def training_result(progress: Progress, iteration: Iteration, policies: Iterable[str], num_healthy: int) -> Result:
    """The result so far. Evaluation, timers, restarts and `done` are added to it later."""
    means = episode_means(progress.recent, policies)
    counts = EnvRunnerResult(num_episodes_lifetime=progress.episodes, videos=iteration.videos)
    counts["num_episodes"] = len(iteration.episodes) + iteration.episodes_read
    counts["num_env_steps_sampled"] = iteration.env_steps
    counts["num_env_steps_sampled_lifetime"] = progress.env_steps  # where RLlib has it too
    result = Result(
        training_iteration=progress.iteration,
        time_total_s=progress.time_total_s,
        num_env_steps_sampled_lifetime=progress.env_steps,
        env_runners=means | counts | iteration.runner_metrics | {"num_healthy": num_healthy},
        learners=iteration.learners,
    )
    return _with_older_names(result, means, episodes_total=progress.episodes, timesteps_total=progress.env_steps)


def add_costs(result: Result, timers: dict[str, float], restarts: dict[str, int]) -> None:
    result["timers"], result["restarts"] = timers, restarts
    result["time_this_iter_s"] = sum(timers.values())
    result["env_runners"]["num_restarts_lifetime"] = sum(restarts.values())


def episode_means(episodes: Sequence[Episode], policies: Iterable[str]) -> EnvRunnerResult:
    returns = [episode.total_return for episode in episodes]
    lengths = [episode.length for episode in episodes]
    means: EnvRunnerResult = {
        "episode_return_mean": _mean(returns),
        "episode_return_min": min(returns, default=math.nan),
        "episode_return_max": max(returns, default=math.nan),
        "episode_len_mean": _mean(lengths),
        "episode_len_min": min(lengths, default=math.nan),
        "episode_len_max": max(lengths, default=math.nan),
        "module_episode_returns_mean": {
            policy: _mean([value for episode in episodes for value in episode.policy_returns.get(policy, ())])
            for policy in policies
        },
    }
    by_agent = defaultdict(list)
    for episode in episodes:
        for agent, value in episode.agent_returns.items():
            by_agent[agent].append(value)
    if 0 < len(by_agent) <= _MOST_AGENTS:
        means["agent_episode_returns_mean"] = {agent: fmean(values) for agent, values in by_agent.items()}
    metrics: dict[str, float] = {}
    for name in dict.fromkeys(name for episode in episodes for name in episode.metrics):
        values = [episode.metrics[name] for episode in episodes if name in episode.metrics]
        metrics |= {f"{name}_mean": fmean(values), f"{name}_min": min(values), f"{name}_max": max(values)}
    return means | {"custom_metrics": metrics} if metrics else means


def evaluation_result(
    episodes: Sequence[Episode],
    policies: Iterable[str],
    iteration: int,
    videos: list[VideoResult],
    opponents: Sequence[str] = (),
) -> EvaluationResult:
    counts = EnvRunnerResult(num_episodes=len(episodes), num_episodes_capped=sum(each.capped for each in episodes))
    counts["num_env_steps_sampled"] = sum(each.length for each in episodes)
    means = episode_means(episodes, policies)
    result = EvaluationResult(env_runners=means | counts, weights_iteration=iteration, videos=videos)
    if opponents:
        outcomes = {name: Counter(each.outcome(name, opponents) for each in episodes) for name in opponents}
        result["opponents"] = {
            name: _record(each["win"], each["draw"], each["loss"]) for name, each in outcomes.items()
        }
    return _with_older_names(result, means)


def _record(wins: int, draws: int, losses: int) -> OpponentResult:
    """The rating counts one more draw, so that a clean sweep has a finite one."""
    games = wins + draws + losses or math.nan
    elo = ELO_SCALE * math.log((2 * wins + draws + 1) / (2 * losses + draws + 1)) if games > 0 else math.nan
    return {"win_rate": wins / games, "draw_rate": draws / games, "loss_rate": losses / games, "elo": elo}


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


def _with_older_names(result: Any, means: Mapping[str, object], **counters: int) -> Any:
    return result | counters | {old: copy(means[new]) for old, new in OLDER_NAMES.items()}


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else math.nan
