"""The `Result` of an iteration, and that of an evaluation round."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from ray_rl.config.constraints import COST
from ray_rl.config.settings import ENV_SETTINGS, Settings
from ray_rl.core import EnvRunnerResult, Episode, EvaluationResult, Result, VideoResult
from ray_rl.core.costs import Cost, costs_in
from ray_rl.core.errors import ConfigError, warn_once
from ray_rl.core.fragment import SUCCESS
from ray_rl.core.result import OpponentResult
from ray_rl.env_runners.sampling.info_metrics import never_given
from ray_rl.pipeline.iteration import Iteration, Progress
from ray_rl.rllib.synonyms import OLDER_NAMES, with_older_names

_MOST_AGENTS = 64  # that each have a mean return. An env that keeps making new ones would fill every result
ELO_SCALE = 400 / math.log(10)  # rating points for each unit of log-odds


def training_result(
    progress: Progress, iteration: Iteration, policies: Iterable[str], num_healthy: int, settings: Settings
) -> Result:
    """The result so far. Evaluation, timers, restarts and `done` are added to it later."""
    means = episode_means(progress.recent, policies, settings.measured)
    add_limits(means, settings)
    means |= _cost_means(progress.recent, settings.cost_limits)
    counts = EnvRunnerResult(
        num_episodes_lifetime=progress.episodes,
        videos=iteration.videos,
        num_episodes=len(iteration.episodes) + iteration.episodes_read,
        num_env_steps_sampled=iteration.env_steps,
        num_env_steps_sampled_lifetime=progress.env_steps,  # where RLlib has it too
    )
    result = Result(
        training_iteration=progress.iteration,
        time_total_s=progress.time_total_s,
        num_env_steps_sampled_lifetime=progress.env_steps,
        env_runners=means | counts | iteration.runner_metrics | {"num_healthy": num_healthy},
        learners=iteration.learners,
    )
    return with_older_names(result)


def add_limits(means: EnvRunnerResult, settings: Settings) -> None:
    if limits := settings.cost_limits:
        means["cost_limits"] = dict(limits)


def warn_of_missing_costs(episodes: Sequence[Episode], settings: Settings) -> None:
    """For evaluation's episodes. If it has an env of its own, that may lack a cost that training's has."""
    if settings.evaluation_config.keys().isdisjoint(ENV_SETTINGS):
        return
    for key, found in never_given(settings.cost_limits, episodes).items():
        warn_once(f"In the env of evaluation_config, no info has had {key!r}, so that cost counts as 0. {found}")


def _cost_means(episodes: Sequence[Episode], keys: Collection[str]) -> Any:
    """A limit is on the policy as it will be used, so the episodes that were played without exploring speak for it."""
    if not keys:
        return {}
    noiseless = _grouped(episode.info for episode in episodes if episode.noiseless)
    exploring = _grouped(episode.info for episode in episodes if not episode.noiseless)
    means = {}
    for key in keys:
        means[f"{key}_mean"] = _mean(noiseless.get(key) or exploring.get(key, ()))
        means[f"{key}_exploring_mean"] = _mean(exploring.get(key, ()))
    return means


def training_costs(episodes: Sequence[Episode], limits: Mapping[str, float]) -> dict[str, Cost]:
    return costs_in(_cost_means(episodes, limits) | {"cost_limits": limits})


def add_timers(result: Result, timers: dict[str, float], restarts: dict[str, int]) -> None:
    result["timers"] = timers
    result["restarts"] = restarts
    result["time_this_iter_s"] = sum(timers.values())
    result["env_runners"]["num_restarts_lifetime"] = sum(restarts.values())


def episode_means(
    episodes: Sequence[Episode], policies: Iterable[str], info_keys: Iterable[str] = ()
) -> EnvRunnerResult:
    returns = [episode.total_return for episode in episodes]
    lengths = [episode.length for episode in episodes]
    means: EnvRunnerResult = {
        "episode_return_mean": _mean(returns),
        "episode_return_min": min(returns, default=math.nan),
        "episode_return_max": max(returns, default=math.nan),
        "episode_len_mean": _mean(lengths),
        "episode_len_min": min(lengths, default=math.nan),
        "episode_len_max": max(lengths, default=math.nan),
        "module_episode_returns_mean": {policy: _mean(returns_of(policy, episodes)) for policy in policies},
    }
    by_agent = _grouped(episode.agent_returns for episode in episodes)
    if 0 < len(by_agent) <= _MOST_AGENTS:
        means["agent_episode_returns_mean"] = {agent: fmean(values) for agent, values in by_agent.items()}
    metrics: dict[str, float] = {}
    for name, values in _grouped(episode.metrics for episode in episodes).items():
        metrics[f"{name}_mean"] = fmean(values)
        metrics[f"{name}_min"] = min(values)
        metrics[f"{name}_max"] = max(values)
    if metrics:
        means["custom_metrics"] = metrics
    return means | _info_means(episodes, info_keys)


def check_info_metrics(metrics: Mapping[str, str]) -> None:
    """Refuse a key whose mean would take the place of another value of the results."""
    taken = {*EnvRunnerResult.__annotations__, *OLDER_NAMES, "module_episode_return_mean", "agent_episode_return_mean"}
    for key, reduction in metrics.items():
        section = "constraints" if reduction == COST else "info_metrics"
        setting = f"{section}.{key}"
        name = f"{key}_mean".partition("/")[0]
        if name in taken or (key == SUCCESS and reduction == COST):
            own = "success_rate" if key == SUCCESS else name
            raise ConfigError(
                f"{section} has {key!r}, but results have their own env_runners/{own}. Give the value another key in "
                "the env's info.",
                setting,
            )
        if key == SUCCESS and reduction in ("sum", "mean"):
            raise ConfigError(
                f"info_metrics: {SUCCESS} decides whether an episode succeeded, so it takes last (at its end), max (at "
                f"any step) or min (at every step). For its {reduction}, give it another key in the env's info too.",
                setting,
            )


def _info_means(episodes: Sequence[Episode], keys: Iterable[str]) -> Any:
    """An env may give `is_success` only when it is true, so an episode without it is a failure."""
    values = _grouped(episode.info for episode in episodes)
    means = {}
    if SUCCESS in values:
        means["success_rate"] = math.fsum(values[SUCCESS]) / sum(episode.info_read for episode in episodes)
    for key in keys:
        means[f"{key}_mean"] = _mean(values.get(key, ()))
    return means


def returns_of(policy: str, episodes: Sequence[Episode]) -> list[float]:
    """The return of each agent that this policy played in these episodes."""
    return [value for episode in episodes for value in episode.policy_returns.get(policy, ())]


def evaluation_result(
    episodes: Sequence[Episode],
    policies: Iterable[str],
    iteration: int,
    videos: list[VideoResult],
    opponents: Sequence[str] = (),
    info_keys: Iterable[str] = (),
) -> EvaluationResult:
    counts = EnvRunnerResult(
        num_episodes=len(episodes),
        num_episodes_capped=sum(episode.capped for episode in episodes),
        num_env_steps_sampled=sum(episode.length for episode in episodes),
    )
    means = episode_means(episodes, policies, info_keys)
    result = EvaluationResult(env_runners=means | counts, weights_iteration=iteration, videos=videos)
    if opponents:
        result["opponents"] = {}
        for name in opponents:
            outcomes = Counter(episode.outcome(name, opponents) for episode in episodes)
            result["opponents"][name] = _record(outcomes["win"], outcomes["draw"], outcomes["loss"])
    return with_older_names(result)


def _record(wins: int, draws: int, losses: int) -> OpponentResult:
    """The rating counts one more draw, so that a clean sweep has a finite one."""
    games = wins + draws + losses
    if not games:
        return {"win_rate": math.nan, "draw_rate": math.nan, "loss_rate": math.nan, "elo": math.nan}
    elo = ELO_SCALE * math.log((2 * wins + draws + 1) / (2 * losses + draws + 1))
    return {"win_rate": wins / games, "draw_rate": draws / games, "loss_rate": losses / games, "elo": elo}


def _grouped(rows: Iterable[Mapping[str, float]]) -> dict[str, list[float]]:
    """Each name's values, from those of the rows that have it."""
    grouped = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            grouped[name].append(value)
    return grouped


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else math.nan
