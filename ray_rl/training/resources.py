"""The pools of workers that a run has, and the resources that each asks of a cluster."""

from typing import Any, NamedTuple

from ray_rl.algorithms import find_algorithm
from ray_rl.cluster.pool import PoolSpec
from ray_rl.config.parse import evaluation_settings
from ray_rl.config.settings import RunnerSettings, Settings


class RunResources(NamedTuple):
    """The fields' names are the keys of a result's "restarts"."""

    env_runners: PoolSpec
    evaluation_runners: PoolSpec
    replay_shards: PoolSpec
    learner: PoolSpec

    @classmethod
    def of(cls, settings: Any) -> "RunResources":
        def runners(name: str, count: int, pool: RunnerSettings) -> PoolSpec:
            needs = pool.num_cpus_per_env_runner, pool.num_gpus_per_env_runner, pool.custom_resources_per_env_runner
            return PoolSpec(name, count, *needs, pool.sample_timeout_s)

        shards, timeout_s = PoolSpec("replay shard", 0, 0), settings.sample_timeout_s
        if find_algorithm(settings.algorithm).distributed_replay:
            needs = settings.num_cpus_per_replay_shard, 0.0, settings.custom_resources_per_replay_shard
            shards = PoolSpec(shards.name, settings.num_replay_buffer_shards, *needs, timeout_s)
        needs = settings.num_cpus_per_learner, settings.num_gpus, settings.custom_resources_per_learner
        learners = min(settings.num_learners, 1) if settings.local_mode else settings.num_learners  # the same update
        return cls(
            runners("env runner", settings.num_env_runners, settings),
            runners("evaluation runner", settings.evaluation_num_env_runners, evaluation_settings(settings)),
            shards,
            PoolSpec("learner", learners, *needs, timeout_s),
        )

    def running(self, settings: Settings) -> list[PoolSpec]:
        """The pools that a run starts with. Without an `evaluation_interval`, evaluation starts on request."""
        unused = [] if settings.evaluation_interval else [self.evaluation_runners]
        unused += [] if find_algorithm(settings.algorithm).batch_kind == "replay" else [self.replay_shards]
        return [pool for pool in self if pool not in unused]
