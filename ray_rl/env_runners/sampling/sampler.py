"""What the single-agent and the multi-agent sampler have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ray_rl.config import limits
from ray_rl.core import Episode, Fragment
from ray_rl.core.errors import ConfigError, EnvError, EnvFault
from ray_rl.core.scenario import Scenario
from ray_rl.core.timers import Stopwatch
from ray_rl.env_runners.filming.monitor import EpisodeMonitor
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.env_runners.sampling.info_metrics import InfoMetrics


class Sample(NamedTuple):
    fragments: dict[str, Fragment]  # by policy
    episodes: list[Episode]  # that ended
    env_steps: int


class EpisodePlayer(ABC):
    """Plays whole episodes in a runner's envs."""

    def __init__(self, name: str, size: int, monitor: EpisodeMonitor, infos: InfoMetrics) -> None:
        self._name = name
        self._monitor = monitor
        self._infos = infos
        self._lengths = np.zeros(size, np.int64)  # of each env's episode so far
        self._unannounced = 0
        self.in_envs = Stopwatch()  # time spent stepping, resetting and recording envs

    @abstractmethod
    def play(self, scenarios: Sequence[Scenario], max_steps: int, explore: bool) -> list[Episode]:
        """One whole episode for each scenario, side by side. Without `explore` the actions are the likeliest.

        Each episode's noise is drawn from its own scenario's seed, so it is the same in any runner and any lane.
        """

    def _announce(self) -> None:
        """Tell the monitor of the episodes that `reset` began. It is put off so that videos can be requested."""
        if not self._unannounced:
            return
        for index in list(self._monitor.followed):  # their episodes were abandoned
            self._monitor.abandon(index)
        for index in range(self._unannounced):
            self._began(index)
        self._unannounced = 0

    def _began(self, index: int) -> None:
        self._monitor.began(index)
        self._infos.began(index)
        if self._monitor.hooks:
            obs, info = self._first_sight(index)
            self._monitor.hooks.began(index, obs, info)

    @abstractmethod
    def _first_sight(self, index: int) -> tuple[Any, Any]:
        """The observation and the info that this env's reset gave."""

    @contextmanager
    def _locating_faults(self) -> Iterator[None]:
        """Turn an `EnvFault` into an error that names the runner, the env and the step."""
        try:
            yield
        except EnvFault as fault:
            place = f"{self._name}, env {fault.index}, step {self._lengths[fault.index]} of its episode"
            error = EnvError(f"{place}: {fault}")
            error.raised = not isinstance(fault.__cause__, EnvFault | None)
            raise error from fault.__cause__


class Sampler(EpisodePlayer):
    """Steps a runner's envs with its policies, and keeps the steps to learn from."""

    def __init__(
        self, name: str, size: int, monitor: EpisodeMonitor, infos: InfoMetrics, fragment_spec: FragmentSpec
    ) -> None:
        super().__init__(name, size, monitor, infos)
        self._fragment_spec = fragment_spec

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Begin an episode in each of the first `len(seeds)` envs."""

    @abstractmethod
    def start_sequences(self) -> None:
        """Make each lane's next step the start of a sequence."""

    @abstractmethod
    def sample(self, length: int, rng: np.random.Generator) -> Sample:
        """Take `length` steps in every env."""

    @abstractmethod
    def sample_to_ends(self, length: int, rng: np.random.Generator) -> Sample:
        """Take `length` steps in every env, and then as many as end the episode that it is in."""

    @abstractmethod
    def finish_episodes(self, max_steps: int, rng: np.random.Generator) -> list[Episode]:
        """Play on as in training, but keep no steps, and return the open episodes that end within `max_steps`.

        The envs need a `reset` afterwards.
        """

    def _require_an_end(self, extra_steps: int) -> None:
        if extra_steps >= limits.EPISODE_STEPS:
            problem = f"batch_mode is complete_episodes, but an episode has gone on for {extra_steps:,} steps."
            raise ConfigError(f"{problem} Set horizon to at most that, or leave batch_mode out.", "batch_mode")
