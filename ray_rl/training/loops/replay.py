"""The course that puts reports into replay, and draws a set number of updates for each env step."""

import logging

from ray_rl.config.training import AsynchronousSettings, ReplaySettings
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.learners.learner import Metrics
from ray_rl.learners.schedules import value_at
from ray_rl.modules.actions import AT_RANDOM
from ray_rl.replay.shard import Drawn
from ray_rl.training.loops.steps import TrainingStep
from ray_rl.training.results import Progress
from ray_rl.training.workers.learner import LearnerClient
from ray_rl.training.workers.replay import MESSAGE_BYTES, Draw, ReplayClient

logger = logging.getLogger(__name__)

_BLOCK = 16  # batches drawn at a time, at most; priorities are fed back after each block


def replay_statistics(settings: ReplaySettings, env_steps: int, rows: int = 0, size: int = 0) -> Metrics:
    beta = (
        {"prioritized_replay_beta": value_at(settings.beta_schedule, env_steps)} if settings.prioritized_replay else {}
    )
    return {"replay_size": rows, "replay_bytes": size, **beta}


class ReplayStep(TrainingStep):
    def __init__(
        self, settings: ReplaySettings, learners: LearnerClient, shards: ReplayClient, progress: Progress
    ) -> None:
        super().__init__(learners)
        self._settings, self._shards, self.updates_per_env_step = settings, shards, settings.updates_per_env_step
        self._owed = 0.0
        batch_bytes = sum(
            spec.row_bytes * spec.width * min(spec.window, 2 * spec.length) for spec in shards.specs.values()
        )
        self._block = min(max(MESSAGE_BYTES // batch_bytes, 1), _BLOCK)
        self._ahead: Draw | None = None  # the next block, which a shard draws during this one's updates
        self._in_hand: tuple[Draw | None, Drawn] = None, {}
        if progress.env_steps and not shards.env_steps:
            logger.warning(
                "The checkpoint has no replay (store_buffer_in_checkpoints), so learning waits for %d new env steps.",
                settings.num_steps_sampled_before_learning_starts,
            )

    def weights(self) -> dict[str, Weights]:
        weights = super().weights()
        if self._env_steps < self._settings.num_steps_sampled_before_learning_starts:
            untrained = [name for name, report in self._latest.items() if not report["num_optimizer_steps_lifetime"]]
            weights |= {
                name: weights[name].exploring(AT_RANDOM) for name in untrained if EXPLORATION in weights[name].arrays
            }
        return weights

    def take(self, runner: int, report: Rollout) -> None:
        self._shards.add(runner, report.number, report.fragments, report.env_steps)
        self._learners.observe(report.fragments)
        self._env_steps += report.env_steps
        beyond = self._shards.env_steps - self._settings.num_steps_sampled_before_learning_starts
        self._owed += min(max(beyond, 0), report.env_steps) * self.updates_per_env_step

    def learn(self, *, early: bool = False) -> bool:
        while (count := min(int(self._owed + 1e-9), self._block)) > 0:
            draw, drawn = self._next(count)
            self._owed -= max((len(ids) for ids, _ in drawn.values()), default=count)
            outcomes = self._learners.replay({name: batches for name, (_, batches) in drawn.items()}, self._env_steps)
            self._note({name: report for name, (report, _) in outcomes.items()})
            if draw and outcomes and self._settings.prioritized_replay:
                draw.prioritise({name: (drawn[name][0], errors) for name, (_, errors) in outcomes.items()})
        return True

    def statistics(self) -> dict[str, Metrics]:
        sizes = self._shards.sizes()
        return {
            name: means | replay_statistics(self._settings, self._env_steps, *sizes[name])
            for name, means in super().statistics().items()
        }

    def _next(self, count: int) -> tuple[Draw | None, Drawn]:
        """Up to `count` batches for each policy that has anything to draw, and the draw that they are from."""
        if not self._in_hand[1]:
            ahead = isinstance(self._settings, AsynchronousSettings)
            size, beta = self._block if ahead else count, value_at(self._settings.beta_schedule, self._env_steps)
            draw, self._ahead = self._ahead or self._shards.draw(size, beta), None
            self._in_hand = draw, draw.batches() if draw else {}
            self._ahead = self._shards.draw(size, beta) if ahead else None
        draw, drawn = self._in_hand
        rest = {name: (ids[count:], each[count:]) for name, (ids, each) in drawn.items() if each[count:]}
        self._in_hand = draw, rest
        return draw, {name: (ids[:count], each[:count]) for name, (ids, each) in drawn.items()}
