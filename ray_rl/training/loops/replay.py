"""The training step that adds rollouts to the replay, and makes a set number of updates for each env step."""

import logging
from dataclasses import dataclass

from ray_rl.config.values import Schedule
from ray_rl.core import Metrics
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.env_runners.env_runner import Rollout
from ray_rl.learners.spec import value_at
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION
from ray_rl.replay.shard import Drawn
from ray_rl.training.loops.steps import TrainingStep
from ray_rl.training.results import Progress
from ray_rl.training.workers.learner import LearnerClient
from ray_rl.training.workers.replay import Draw, ReplayClient
from ray_rl.training.workers.stored_replay import MESSAGE_BYTES

logger = logging.getLogger(__name__)

_MAX_BLOCK = 16  # batches that are drawn at a time; priorities are updated after each block


@dataclass(frozen=True)
class ReplayStepSpec:
    learning_starts: int  # env steps
    random_steps: int | None  # env steps of acting at random. None for as long as a new policy has not learned
    updates_per_env_step: float
    prioritized: bool
    beta: Schedule
    prefetch: bool  # draw the next block during this one's updates

    def metrics(self, env_steps: int, rows: int = 0, size: int = 0) -> Metrics:
        beta = {"prioritized_replay_beta": value_at(self.beta, env_steps)} if self.prioritized else {}
        return {"replay_size": rows, "replay_bytes": size, **beta}


class ReplayStep(TrainingStep):
    def __init__(
        self, learner: LearnerClient, busy_cores: int, replay: ReplayClient, spec: ReplayStepSpec, progress: Progress
    ) -> None:
        super().__init__(learner, busy_cores)
        self._replay, self._spec, self.updates_per_env_step = replay, spec, spec.updates_per_env_step
        self._updates_due = 0.0
        size = sum(each.row_bytes * each.width * min(each.window, 2 * each.length) for each in replay.specs.values())
        self._block = min(max(MESSAGE_BYTES // size, 1), _MAX_BLOCK)
        self._prefetched: Draw | None = None
        self._unused: tuple[Draw | None, Drawn] = None, {}  # what is left of the current block
        if progress.env_steps and not replay.env_steps:
            logger.warning(
                "The checkpoint has no replay, so learning waits for %d new env steps.", spec.learning_starts
            )

    def weights(self) -> dict[str, Weights]:
        weights = super().weights()
        asked = self._spec.random_steps is not None
        if self._env_steps < ((self._spec.random_steps or 0) if asked else self._spec.learning_starts):
            random = [name for name, each in self._latest.items() if asked or not each["num_optimizer_steps_lifetime"]]
            weights |= {
                name: weights[name].exploring(UNIFORM_EXPLORATION)
                for name in random
                if EXPLORATION in weights[name].arrays
            }
        return weights

    def add(self, runner: int, rollout: Rollout) -> None:
        self._replay.add(runner, rollout)
        if observations := {name: each.filtered for name, each in rollout.summaries.items() if each.filtered}:
            self._learner.call(LearnerWorker.observe, observations)
        self._env_steps += rollout.env_steps
        past_warm_up = self._replay.env_steps - self._spec.learning_starts
        self._updates_due += min(max(past_warm_up, 0), rollout.env_steps) * self.updates_per_env_step

    def learn(self, *, batch_complete: bool = False) -> bool:
        while (count := min(int(self._updates_due + 1e-9), self._block)) > 0:
            draw, drawn = self._next_batches(count)
            self._updates_due -= max((len(ids) for ids, _ in drawn.values()), default=count)
            if draw and drawn:
                batches = {name: each for name, (_, each) in drawn.items()}
                outcomes = self._learner.call(LearnerWorker.learn, batches, self._env_steps)
                self._record({name: metrics for name, (metrics, _) in outcomes.items()})
                if self._spec.prioritized:
                    draw.prioritise({name: (drawn[name][0], errors) for name, (_, errors) in outcomes.items()})
        return True

    def metrics(self) -> dict[str, Metrics]:
        sizes, by_policy = self._replay.sizes(), super().metrics()
        return {name: each | self._spec.metrics(self._env_steps, *sizes[name]) for name, each in by_policy.items()}

    def _next_batches(self, count: int) -> tuple[Draw | None, Drawn]:
        """Up to `count` batches for each policy that has anything to draw, and the draw that they are from."""
        if not self._unused[1]:
            size, beta = self._block if self._spec.prefetch else count, value_at(self._spec.beta, self._env_steps)
            draw, self._prefetched = self._prefetched or self._replay.draw(size, beta), None
            self._unused = draw, draw.batches() if draw else {}
            self._prefetched = self._replay.draw(size, beta) if self._spec.prefetch else None
        draw, drawn = self._unused
        self._unused = draw, {name: (ids[count:], each[count:]) for name, (ids, each) in drawn.items() if each[count:]}
        return draw, {name: (ids[:count], each[:count]) for name, (ids, each) in drawn.items()}
