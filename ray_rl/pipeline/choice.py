"""The pipeline that an algorithm's settings call for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ray_rl.algorithms.assembly import Assembly
from ray_rl.config.algorithm import ApexSettings, AsynchronousSettings, ReplaySettings
from ray_rl.config.offline import DatasetSettings, OfflineSettings
from ray_rl.core import Metrics
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.learners.asynchronous import AsynchronousLearner
from ray_rl.learners.lagged import LaggedLearner
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.modules.network import VALUE
from ray_rl.pipeline.crew import Crew, Loop
from ray_rl.pipeline.iteration import Iteration, IterationLength, Progress
from ray_rl.pipeline.schedules.asynchronous import Asynchronous
from ray_rl.pipeline.schedules.base import Schedule
from ray_rl.pipeline.schedules.synchronous import Overlapped, Synchronous
from ray_rl.pipeline.sources.base import Source
from ray_rl.pipeline.sources.callers import FromCallers
from ray_rl.pipeline.sources.dataset import FromDataset
from ray_rl.pipeline.sources.envs import FromEnvs
from ray_rl.pipeline.stores.base import Store
from ray_rl.pipeline.stores.queue import Queue, ShuffleBuffer
from ray_rl.pipeline.stores.replay import Replay, ShardedReplay


@dataclass(frozen=True)
class Pipeline:
    settings: Any
    source: Source
    store: Store
    schedule: Schedule

    @classmethod
    def of(cls, settings: Any, recorded_steps: int = 0) -> "Pipeline":
        """`recorded_steps` are those of any `input`, which a replay starts with."""
        from_dataset = isinstance(settings, DatasetSettings)
        asynchronous = isinstance(settings, AsynchronousSettings)
        schedule_type: type[Schedule] = Asynchronous if asynchronous else Synchronous
        store: Store
        if isinstance(settings, ApexSettings):
            store = ShardedReplay(settings, recorded_steps)
        elif isinstance(settings, ReplaySettings):
            store = Replay(settings, prefetch=asynchronous, filled=from_dataset, recorded_steps=recorded_steps)
        elif isinstance(settings, OfflineSettings):
            store = ShuffleBuffer(settings)
        elif asynchronous:
            store = Queue(settings, AsynchronousLearner)
        elif settings.overlap_sampling:
            store = Queue(settings, LaggedLearner)
            schedule_type = Overlapped
        else:
            store = Queue(settings, OnPolicyLearner)
        schedule = schedule_type(settings, store)
        source: Source
        if from_dataset:
            source = FromDataset(settings)
        elif settings.external_env:
            source = FromCallers(schedule, settings.stop)
        else:
            source = FromEnvs(schedule)
        return cls(settings, source, store, schedule)

    def with_outputs(self, module_spec: ModuleSpec, assembly: Assembly) -> ModuleSpec:
        """A trained policy's module spec, with what its runners compute for the algorithm besides acting."""
        outputs = assembly.extra_outputs
        if self.store.fragment_spec().policy_outputs and not module_spec.heads.value:
            outputs[VALUE] = None
        return replace(module_spec, extra_outputs=outputs) if outputs else module_spec

    def fragment_spec(self, assemblies: Mapping[str, Assembly]) -> FragmentSpec:
        """What runners keep of the steps of the trained policies, which have these `assemblies`."""
        first, *others = assemblies.values()
        extra = first.extra_columns
        parts = first.fragment_parts
        if any(other.extra_columns != extra or other.fragment_parts != parts for other in others):
            raise ConfigError(
                "the policies' settings give them different extra columns, but a run has one set.", "multiagent"
            )
        finals = any(assembly.final_observations for assembly in assemblies.values())
        return replace(
            self.store.fragment_spec(),
            extra=extra,
            parts=parts,
            final_observations=finals,
            valued=tuple(first.valued_columns),
            noiseless_every=first.noiseless_every,
        )

    def start(self, crew: Crew, progress: Progress) -> Loop:
        busy_cores = crew.runners_beside_learner if self.schedule.overlaps_learning else 0
        step = self.store.start(crew, busy_cores, progress)
        seconds = self.settings.min_time_s_per_iteration or 0.0
        return self.source.start(crew, step, IterationLength(self.settings.min_sample_timesteps_per_iteration, seconds))

    def blank_iteration(self, learners: Mapping[str, Metrics], env_steps: int) -> Iteration:
        """An iteration in which nothing happened. It has every key that the store and the schedule report."""
        of_store = self.store.blank_metrics(env_steps)
        return Iteration(
            learners={name: metrics | of_store for name, metrics in learners.items()},
            runner_metrics=self.schedule.blank_metrics(),
        )
