"""One round of evaluation: a set number of episodes with one version of the weights."""

import logging

from ray_rl.modules.bundle import Weights
from ray_rl.runners.group import RunnerGroup
from ray_rl.runs.results import Result, evaluation_result

logger = logging.getLogger(__name__)


class Round:
    """It starts when it is made. Episodes are dealt to the runners in advance, so exactly that many are played."""

    def __init__(self, runners: RunnerGroup, weights: dict[str, Weights], episodes: int) -> None:
        self._runners = runners
        self.iteration = next(iter(weights.values())).iteration
        size = runners.pool.size
        shares = {index: (range(index, episodes, size), weights) for index in range(min(size, episodes))}
        self._pending = runners.pool.submit("evaluate", shares)

    def ready(self) -> bool:
        return self._pending.ready()

    def result(self) -> Result:
        """Wait for the episodes and fetch the videos."""
        reports, spec = self._pending.results(), self._runners.spec
        episodes = [episode for report in reports for episode in report.episodes]
        if capped := sum(episode.capped for episode in episodes):
            logger.warning(
                "%d of %d evaluation episodes were ended at %d steps (evaluation_max_episode_steps).",
                *(capped, len(episodes), spec.max_episode_steps),
            )
        videos = self._runners.videos(report.footage for report in reports)
        return evaluation_result(episodes, spec.blueprints, self.iteration, videos)
