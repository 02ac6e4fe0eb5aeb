"""The pools of workers that a run has, and the resources that each asks of a cluster."""

from typing import Any, NamedTuple

from ray_rl.cluster.pool import PoolSpec
from ray_rl.config.parse import evaluation_settings
from ray_rl.config.settings import RunnerSettings, Settings
from ray_rl.pipeline.choice import Pipeline


class RunResources(NamedTuple):
    """The fields' names are the keys of a result's "restarts"."""

    env_runners: PoolSpec
    evaluation_runners: PoolSpec
    replay_shards: PoolSpec
    learner: PoolSpec

    @classmethod
    def of(cls, settings: Any) -> "RunResources":
        learner = PoolSpec(
            "learner",
            count=min(settings.num_learners, 1) if settings.local_mode else settings.num_learners,  # the same update
            cpus=settings.num_cpus_per_learner,
            gpus=settings.num_gpus,
            resources=settings.custom_resources_per_learner,
            timeout_s=settings.sample_timeout_s,
        )
        evaluation = evaluation_settings(settings)
        return cls(
            env_runners=_runners("env runner", settings.num_env_runners, settings),
            evaluation_runners=_runners("evaluation runner", settings.evaluation_num_env_runners, evaluation),
            replay_shards=Pipeline.of(settings).store.shards(),
            learner=learner,
        )

    def running(self, settings: Settings) -> list[PoolSpec]:
        """The pools that a run starts with. Without an `evaluation_interval`, evaluation starts on request."""
        unused = []
        if not settings.evaluation_interval:
            unused.append(self.evaluation_runners)
        if not Pipeline.of(settings).store.keeps_steps:
            unused.append(self.replay_shards)
        return [pool for pool in self if pool not in unused]


def _runners(name: str, count: int, pool: RunnerSettings) -> PoolSpec:
    return PoolSpec(
        name,
        count=count,
        cpus=pool.num_cpus_per_env_runner,
        gpus=pool.num_gpus_per_env_runner,
        resources=pool.custom_resources_per_env_runner,
        timeout_s=pool.sample_timeout_s,
    )
