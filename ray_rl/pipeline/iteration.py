"""What one iteration did, how long one lasts, and the counters that a run keeps from each to the next."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ray_rl.core import EnvRunnerResult, Episode, Metrics, VideoResult
from ray_rl.core.fragment import with_copies
from ray_rl.core.timers import Stopwatch, TimeSpent
from ray_rl.env_runners.sampling.tally import Tally


@dataclass
class Iteration:
    """What the training loop did in one iteration."""

    env_steps: int = 0
    episodes: list[Episode] = field(default_factory=list)
    episodes_read: int = 0  # from a dataset. They say nothing of the policy, so only their number is kept
    videos: list[VideoResult] = field(default_factory=list)
    learners: dict[str, Metrics] = field(default_factory=dict)  # by policy
    runner_metrics: EnvRunnerResult = field(default_factory=lambda: EnvRunnerResult())
    tallies: dict[str, Tally] = field(default_factory=dict)  # by policy
    time_spent: TimeSpent = field(default_factory=TimeSpent)
    runners_env_s: float = 0.0  # in envs, over all the runners
    runners_cpu_s: float = 0.0  # that they computed for, in envs and in acting
    learning: Stopwatch = field(default_factory=Stopwatch)  # runs around every call to the training step
    logged: list[Any] = field(default_factory=list)  # by the runners' callbacks
    began: float = field(default_factory=time.monotonic)


class IterationLength(NamedTuple):
    env_steps: int
    seconds: float

    def is_reached(self, iteration: Iteration) -> bool:
        return iteration.env_steps >= self.env_steps and time.monotonic() - iteration.began >= self.seconds


@dataclass(frozen=True)
class Progress:
    """A run's counters, which its checkpoints keep."""

    iteration: int = 0
    time_total_s: float = 0.0
    env_steps: int = 0
    episodes: int = 0
    recent: list[Episode] = field(default_factory=list)  # those that the means cover
    restarts: dict[str, int] = field(default_factory=dict)  # by kind of worker
    env_calls: list[dict[str, Any]] = field(default_factory=list)  # those that every new training env is given
    logged: dict[str, list[Any]] = field(default_factory=dict)  # the state of the callbacks' metrics loggers
    callback_state: dict[str, Any] = field(default_factory=dict)  # the attributes that the driver's callbacks changed

    def after(self, env_steps: int, episodes: Sequence[Episode], window: int, episodes_read: int = 0) -> "Progress":
        """The counters one iteration on. `recent` keeps `window` episodes, or all the new ones if they are more."""
        counted = with_copies(episodes)
        kept = max(window, len(counted))
        return replace(
            self,
            iteration=self.iteration + 1,
            env_steps=self.env_steps + env_steps,
            episodes=self.episodes + len(episodes) + episodes_read,
            recent=[*self.recent, *counted][-kept:],
        )

    def to_json(self, window: int = 100) -> dict[str, Any]:
        return vars(self) | {"recent": [_stored(episode) for episode in self.recent[-window:]]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Progress":
        return replace(cls(**data), recent=[_restored(*episode) for episode in data["recent"]])


def _stored(episode: Episode) -> list[Any]:
    info = episode.info if episode.info_read else None
    return [episode.total_return, episode.length, episode.policy_returns, episode.metrics, info]


def _restored(
    total_return: float,
    length: int,
    policy_returns: dict[str, list[float]],
    metrics: dict[str, float],
    info: dict[str, float] | None,
) -> Episode:
    return Episode(total_return, length, policy_returns, metrics, info=info or {}, info_read=info is not None)
