"""A run's workers, as the driver sees them: `Workers` starts and ends them, and a client for each kind calls them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from ray_rl.backends import import_backend
from ray_rl.cluster.placement import Placement, Reservation
from ray_rl.cluster.pool import Factory, Pool, PoolSpec, RetryLimits
from ray_rl.config import stored
from ray_rl.config.settings import Settings
from ray_rl.core.errors import ConfigError
from ray_rl.core.seeds import SeedStream, derive
from ray_rl.env_runners.datasets.reader import DatasetReader
from ray_rl.envs.rendering import has_display
from ray_rl.learners.worker import LearnerWorker
from ray_rl.pipeline.clients.env_runners import EnvRunnerClient, env_runner_factory
from ray_rl.pipeline.clients.learner import LearnerClient, SeveralLearners, learner_factory
from ray_rl.pipeline.clients.parameter_noise import ParameterNoise
from ray_rl.pipeline.clients.prefill import Prefill
from ray_rl.pipeline.clients.replay import ReplayClient
from ray_rl.pipeline.crew import Crew
from ray_rl.pipeline.iteration import Progress
from ray_rl.pipeline.stores.buffers import buffer_spec
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.shard import ReplayShard
from ray_rl.storage.checkpoint import Checkpoint, PolicyState
from ray_rl.training.plan import Plan
from ray_rl.training.plan.prefill import has_same_input
from ray_rl.training.resources import RunResources
from ray_rl.training.workers.env_calls import RememberedCalls
from ray_rl.video.window import Screen

logger = logging.getLogger(__name__)


class Workers:
    """Every pool of a run, up and running. The replay and the runners' noise go on from `start`."""

    def __init__(self, plan: Plan, progress: Progress, start: Checkpoint | None, reservation: Reservation) -> None:
        settings = plan.settings
        stored_replay = start.replay if start and _replay_still_holds(plan, start) else ()
        self.parameter_noise = ParameterNoise(plan.training, start.parameter_noise if start else {})
        self._plan = plan
        self._progress = progress
        self._replaced_envs = progress.restarts.get("envs", 0)
        self._resources = RunResources.of(settings)
        _refuse_unused_resources(settings, start.settings if start else {})
        limits = RetryLimits(settings.actor_start_timeout_s, settings.num_consecutive_failures_tolerance)
        self.placement = Placement(limits, reservation, local=settings.local_mode)
        self._screen = Screen(present=has_display())
        self._closing = ExitStack()
        self.env_calls = RememberedCalls(progress.env_calls)
        self.pools: dict[str, Pool] = {}  # by name
        resources = self._resources
        running = self._resources.running(settings)
        try:
            # A learner in the driver starts alone if it runs the user's code, so that a fault is found before any actor
            # starts. Otherwise it loads its framework while Ray and they do.
            built_in = all(each.module_spec.built_in and not each.start for each in plan.learner.policies.values())
            self._start(running if built_in or self.placement.on_ray(resources.learner) else [resources.learner])
            learners = self.pools[resources.learner.name]
            self.learner = LearnerClient(learners, plan.learner)
            if learners.size > 1:
                self.learner = SeveralLearners(learners, plan.learner, limits.failures)
            buffers = self._buffer_specs() if plan.pipeline.store.keeps_steps else {}
            self._start(running)
            self.env_runners = self.pools[resources.env_runners.name]
            for pool in self.pools.values():
                pool.preempts = None if pool is self.env_runners else self.env_runners
            self._check_machine()
            shards = self.pools.get(resources.replay_shards.name)
            prefill = self._prefill(start)
            self.replay = ReplayClient(shards, buffers, stored_replay, progress.env_steps, prefill) if shards else None
        except BaseException:
            self.close()
            raise

    def crew(self, runners: EnvRunnerClient) -> Crew:
        """Those that train, for the pipeline."""
        return Crew(
            runners=runners,
            learner=self.learner,
            replay=self.replay,
            dataset=self._plan.dataset,
            runners_beside_learner=self.placement.neighbours(self.env_runners, self.learner.pool),
        )

    def evaluation_runners(self) -> Pool:
        """They are started now if the run evaluates only on request."""
        if not self._plan.settings.has_env:
            name = "evaluation_config.env" if self._plan.settings.external_env else "env"
            raise ConfigError(f"this run has no env to evaluate on. Give it one, as in {name}=CartPole-v1.", name)
        self._start([self._resources.evaluation_runners])
        return self.pools[self._resources.evaluation_runners.name]

    def policy_states(self, progress: Progress) -> dict[str, PolicyState]:
        """As they are stored. A policy whose callers have sent masks needs them from then on, as if from an info."""
        states = dict(self.learner.snapshot(progress.iteration, progress.env_steps))
        for name, state in states.items():
            if state.module_spec["action_mask"] == "request":
                has_had_masks = self.env_runners.ask(0, "call_envs", attrgetter("has_had_masks"))
                source = "info" if has_had_masks else None
                states[name] = replace(state, module_spec=state.module_spec | {"action_mask": source})
        return states

    def restarts(self) -> dict[str, int]:
        """By kind of worker, over the whole run."""
        restarts = {name: sum(pool.restarts) for name, pool in self.pools.items()}
        counts = {
            key: self._progress.restarts.get(key, 0) + restarts.get(spec.name, 0)
            for key, spec in self._resources._asdict().items()
        }
        if self._plan.training.concurrent or self._replaced_envs:
            counts["envs"] = self._replaced_envs
        return counts

    def count_replaced_envs(self, count: int) -> None:
        self._replaced_envs += count

    def close(self) -> None:
        self._closing.close()

    def _start(self, specs: Sequence[PoolSpec]) -> None:
        requests = [(spec, self._factory(spec)) for spec in specs if spec.name not in self.pools]
        for name, pool in self.placement.start(requests, self._import_framework).items():
            self._closing.callback(pool.close)
            self.pools[name] = pool

    def _import_framework(self) -> None:
        if not self.placement.on_ray(self._resources.learner):
            import_backend(self._plan.settings.framework)

    def _factory(self, pool: PoolSpec) -> Factory:
        plan = self._plan
        iteration = self._progress.iteration
        if pool is self._resources.learner:
            return learner_factory(plan.learner, iteration)
        if pool is self._resources.replay_shards:
            seed = partial(derive, plan.training.seed, SeedStream.REPLAY, iteration)
            return lambda worker: partial(ReplayShard, seed(worker.index, worker.restarts))
        if pool is self._resources.env_runners and (dataset := plan.dataset):
            return lambda _: partial(DatasetReader, plan.training, dataset)
        if pool is self._resources.env_runners:
            spec = plan.training
            calls = self.env_calls.calls
        else:
            spec = plan.evaluation
            calls = self.env_calls.evaluation_calls
        return env_runner_factory(
            spec, pool, iteration, self.placement, self._screen, self._closing, calls, self.parameter_noise
        )

    def _buffer_specs(self) -> dict[str, BufferSpec]:
        plan = self._plan
        return {
            name: buffer_spec(
                plan.policies[name].settings,
                plan.learner.policies[name],
                blank,
                envs=plan.total_envs,
                shards=self._resources.replay_shards.count,
                agents=plan.policies[name].agents_at_once,
                dataset=plan.dataset,
                prefill=plan.prefill,
                env=None if plan.settings.env is None else plan.training.env,
            )
            for name, blank in self.learner.call(LearnerWorker.blank_steps).items()
        }

    def _prefill(self, start: Checkpoint | None) -> Prefill | None:
        plan = self._plan
        if not plan.prefill:
            return None
        counted = start is not None and has_same_input(plan.settings, start)
        return Prefill(plan.training, plan.prefill, self.learner, counted=counted)

    def _check_machine(self) -> None:
        settings = self._plan.settings
        in_actor = bool(self.learner.pool.actors)
        if self.learner.pool.spec.gpus and not self.learner.call(LearnerWorker.has_gpu):
            where = "on the learner's node" if in_actor else "where the driver runs"
            problem = f"num_gpus is {settings.num_gpus:g}, but {settings.framework} finds no GPU {where}"
            if not self.placement.single_machine:
                advice = "" if in_actor else " num_learners: 1 puts the learner on a node that has one."
                raise ConfigError(f"{problem}.{advice}", "num_gpus")
            logger.warning("%s, so the learner uses the CPU.", problem)
        if settings.local_mode and settings.evaluation_parallel_to_training:
            logger.warning("Local mode has one process, so evaluation takes turns with training.")


def _replay_still_holds(plan: Plan, start: Checkpoint) -> bool:
    """A replay that is to be a dataset is filled again if the dataset, or what is taken from it, has changed."""
    if not plan.dataset:
        return True
    names = ("clip_rewards", "validation_fraction")
    is_read_alike = all(start.settings.get(name) == getattr(plan.settings, name, None) for name in names)
    return start.dataset == plan.dataset.fingerprint and is_read_alike


def _refuse_unused_resources(settings: Settings, before: Mapping[str, Any]) -> None:
    """Only an actor reserves any. Evaluation inherits the training runners', so it is enough that one has actors.

    A stored run may go on in the driver with those that it had `before`.
    """
    resources = RunResources.of(settings)
    now = stored.to_json(settings.as_dict())
    reserved = [pool.resources for pool in resources if pool.count]
    for pool, setting, count in (
        (resources.env_runners, "custom_resources_per_env_runner", "num_env_runners"),
        (resources.evaluation_runners, "evaluation_config", "evaluation_num_env_runners"),
        (resources.replay_shards, "custom_resources_per_replay_shard", "num_replay_buffer_shards"),
    ):
        if not pool.resources or pool.resources in reserved:
            continue
        if now[setting] != before.get(setting):
            raise ConfigError(
                f"{setting} would reserve no {' or '.join(pool.resources)}, since the {pool.name} is in the driver. "
                f"Raise {count}, or leave the resources out.",
                setting,
            )
