"""Whether the same scenario is the same episode for everyone who plays it in a pool's envs."""

import logging
from collections.abc import Mapping

from ray_rl.core import Episode
from ray_rl.core.scenario import Scenario

logger = logging.getLogger(__name__)

_MOST_STARTS = 1000  # of a round, that are remembered


class Pairing:
    """The driver's evidence: one replay by a runner, and the first observations of all rounds."""

    def __init__(self, env_name: str) -> None:
        self.holds = True  # as far as is known
        self._replayed = False
        self._env_name = env_name
        self._task = 0
        self._starts: dict[tuple[int, int], int] = {}

    @property
    def needs_replay(self) -> bool:
        return self.holds and not self._replayed

    def note_envs(self, *, seeds_each: bool, repeated: bool | None) -> None:
        """What a runner has found. One seed for all is no fault of a vector env, so that gets no warning."""
        if not seeds_each:
            self.holds = False
        if repeated is not None:
            self._replayed = True
            if not repeated:
                self._fail("went another way when it was played again with the same actions")

    def note_starts(self, task: int, scenarios: Mapping[int, Scenario], episodes: Mapping[int, Episode]) -> None:
        """Both are by the episode's number. The envs may have been changed between one `task` and the next."""
        if task != self._task:
            self._task = task
            self._starts = {}
        for number, episode in episodes.items():
            key = number, scenarios[number].seed
            if number < _MOST_STARTS and self._starts.setdefault(key, episode.start) != episode.start:
                self._fail("began with another observation than before")

    def _fail(self, evidence: str) -> None:
        if self.holds:
            logger.warning(
                "%s does not follow its seed: a scenario %s. So rounds and contestants play different episodes, and "
                "their differences are not paired. Call super().reset(seed=seed) in reset(), draw every random number "
                "from self.np_random, and carry nothing over from one episode to the next.",
                self._env_name,
                evidence,
            )
        self.holds = False
