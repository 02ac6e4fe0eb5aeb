"""The store that keeps steps, and makes a set number of updates from them for each env step."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from ray_rl.cluster.pool import PoolSpec
from ray_rl.config.values import Schedule, as_list
from ray_rl.core import Metrics
from ray_rl.core.weights import EXPLORATION, Weights
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.learners.replay import ReplayLearner
from ray_rl.learners.spec import LearnerSpec, value_at
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.spaces.actions import UNIFORM_EXPLORATION
from ray_rl.pipeline.clients.learner import LearnerClient
from ray_rl.pipeline.clients.replay import Draw, ReplayClient
from ray_rl.pipeline.clients.stored_replay import MESSAGE_BYTES
from ray_rl.pipeline.crew import Crew
from ray_rl.pipeline.iteration import Progress
from ray_rl.pipeline.stores.base import Store, TrainingStep
from ray_rl.replay.shard import Drawn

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
        metrics: Metrics = {"replay_size": rows, "replay_bytes": size}
        if self.prioritized:
            metrics["prioritized_replay_beta"] = value_at(self.beta, env_steps)
        return metrics


class Replay(Store):
    """With `prefetch`, batches are drawn during earlier updates. A `filled` one has its steps from the start.

    The `recorded_steps` that it starts with count towards the warm-up, and towards nothing else.
    """

    keeps_steps = True

    def __init__(self, settings: Any, *, prefetch: bool, filled: bool, recorded_steps: int) -> None:
        super().__init__(settings, ReplayLearner)
        self.is_checkpointed = settings.store_buffer_in_checkpoints
        first_beta = settings.prioritized_replay_beta
        last_beta = settings.final_prioritized_replay_beta
        annealing_steps = settings.prioritized_replay_beta_annealing_timesteps
        warm_up = max(settings.num_steps_sampled_before_learning_starts - recorded_steps, 0)
        self._step_spec = ReplayStepSpec(
            learning_starts=0 if filled else warm_up,
            random_steps=getattr(settings, "random_timesteps", None),
            updates_per_env_step=settings.updates_per_env_step,
            prioritized=settings.prioritized_replay,
            beta=[[0, first_beta], [annealing_steps, first_beta if last_beta is None else last_beta]],
            prefetch=prefetch,
        )

    def fragment_spec(self) -> FragmentSpec:
        return FragmentSpec(policy_outputs=False, next_values=False, for_replay=True)

    def learner_spec(self, spec: LearnerSpec, settings: Any) -> LearnerSpec:
        used = {"training_intensity": settings.updates_per_env_step * spec.batch_size}
        if not spec.from_dataset:
            used["random_timesteps"] = self._step_spec.learning_starts
        return replace(
            spec,
            n_step=max(as_list(settings.n_step)),
            burn_in=settings.burn_in_len,
            prioritized=settings.prioritized_replay,
            zero_init_states=settings.zero_init_states,
            used=spec.used | used,
        )

    def start(self, crew: Crew, busy_cores: int, progress: Progress) -> TrainingStep:
        assert crew.replay
        return ReplayStep(crew.learner, busy_cores, crew.replay, self._step_spec, progress)

    def blank_metrics(self, env_steps: int) -> Metrics:
        return self._step_spec.metrics(env_steps)


class ShardedReplay(Replay):
    """Ape-X's: it is held by actors, and fed by runners that each explore at their own rate."""

    def __init__(self, settings: Any, recorded_steps: int) -> None:
        super().__init__(settings, prefetch=True, filled=False, recorded_steps=recorded_steps)
        self.exploration_spread = settings.exploration_spread

    def shards(self) -> PoolSpec:
        settings = self._settings
        return replace(
            super().shards(),
            count=settings.num_replay_buffer_shards,
            cpus=settings.num_cpus_per_replay_shard,
            resources=settings.custom_resources_per_replay_shard,
            timeout_s=settings.sample_timeout_s,
        )


class ReplayStep(TrainingStep):
    def __init__(
        self, learner: LearnerClient, busy_cores: int, replay: ReplayClient, spec: ReplayStepSpec, progress: Progress
    ) -> None:
        super().__init__(learner, busy_cores)
        self._replay = replay
        self._spec = spec
        self.updates_per_env_step = spec.updates_per_env_step
        self._updates_due = 0.0
        size = sum(each.row_bytes * each.width * min(each.window, 2 * each.length) for each in replay.specs.values())
        self._block = min(max(MESSAGE_BYTES // size, 1), _MAX_BLOCK)
        self._prefetched: Draw | None = None
        self._draw: Draw | None = None  # the current block
        self._unused: Drawn = {}  # what is left of it
        if progress.env_steps and spec.learning_starts and not replay.env_steps:
            logger.warning(
                "The checkpoint has no replay, so learning waits for %d new env steps.", spec.learning_starts
            )

    def weights(self) -> dict[str, Weights]:
        weights = super().weights()
        random_steps = self._spec.random_steps
        random_until = self._spec.learning_starts if random_steps is None else random_steps
        if self._env_steps >= random_until:
            return weights
        for name, metrics in self._latest.items():
            is_new = not metrics["num_optimizer_steps_lifetime"]
            if (is_new or random_steps is not None) and EXPLORATION in weights[name].arrays:
                weights[name] = weights[name].exploring(UNIFORM_EXPLORATION)
        return weights

    def add(self, runner: int, rollout: Rollout) -> None:
        self._replay.add(runner, rollout)
        if fresh := {name: each.for_statistics for name, each in rollout.summaries.items() if each.for_statistics}:
            self._learner.call(LearnerWorker.observe, runner, fresh)
        past_warm_up = max(self._replay.env_steps - self._spec.learning_starts, 0)
        self.count(rollout.env_steps, learned_from=min(past_warm_up, rollout.env_steps))

    def count(self, env_steps: int, *, learned_from: int) -> None:
        """Let these env steps pass. Those that are `learned_from` each make their share of an update due."""
        self._env_steps += env_steps
        self._updates_due += learned_from * self.updates_per_env_step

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
        sizes = self._replay.sizes()
        by_policy = super().metrics()
        return {name: each | self._spec.metrics(self._env_steps, *sizes[name]) for name, each in by_policy.items()}

    def _next_batches(self, count: int) -> tuple[Draw | None, Drawn]:
        """Up to `count` batches for each policy that has anything to draw, and the draw that they are from."""
        if not self._unused:
            size = self._block if self._spec.prefetch else count
            beta = value_at(self._spec.beta, self._env_steps)
            self._draw = self._prefetched or self._replay.draw(size, beta)
            self._prefetched = None
            self._unused = self._draw.batches() if self._draw else {}
            if self._spec.prefetch:
                self._prefetched = self._replay.draw(size, beta)
        drawn = self._unused
        self._unused = {name: (ids[count:], each[count:]) for name, (ids, each) in drawn.items() if each[count:]}
        return self._draw, {name: (ids[:count], each[:count]) for name, (ids, each) in drawn.items()}
