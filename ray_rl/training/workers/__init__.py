"""Every worker of a run: starting them, wiring them into a flow, and ending them."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

from ray_rl.cluster.placement import Placement, Reservation
from ray_rl.cluster.pool import Pool, PoolSpec
from ray_rl.config.training import AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.core.errors import ConfigError
from ray_rl.env_runners.env_runner import EnvRunnerSpec
from ray_rl.envs.rendering import has_display
from ray_rl.replay.buffer import BufferSpec
from ray_rl.storage.checkpoint import Checkpoint, ReplayChunk
from ray_rl.storage.run_folder import RunFolder, video_folder
from ray_rl.training.loops import TrainingLoop, flow_type
from ray_rl.training.loops.replay import ReplayStep
from ray_rl.training.loops.steps import OnPolicyStep, TrainingStep
from ray_rl.training.plan import Plan
from ray_rl.training.plan.replay import buffer_spec
from ray_rl.training.resources import RunResources
from ray_rl.training.results import Progress
from ray_rl.training.workers.env_runners import EnvRunnerGroup
from ray_rl.training.workers.learner import LearnerClient
from ray_rl.training.workers.replay import ReplayClient
from ray_rl.video.download import VideoDownloader
from ray_rl.video.window import Screen

logger = logging.getLogger(__name__)


class Workers:
    """`prepare` finds whatever is wrong with the networks, before any actor starts unless the learner is one."""

    learner: LearnerClient
    runners: EnvRunnerGroup
    flow: TrainingLoop

    def __init__(self, plan: Plan, progress: Progress, reservation: Reservation | None) -> None:
        self._plan, self._settings, self._progress = plan, plan.settings, progress
        self._roles = RunResources.of(plan.settings)
        self._placement = Placement(
            local=plan.settings.local_mode,
            start_timeout_s=plan.settings.actor_start_timeout_s,
            failures=plan.settings.num_consecutive_failures_tolerance,
            reservation=reservation,
        )
        self._learns_in_actor = bool(plan.settings.num_learners) and not plan.settings.local_mode
        self._screen = Screen(present=has_display())
        self.pools: dict[str, Pool] = {}
        self.replay: ReplayClient | None = None
        self.evaluation_runners: EnvRunnerGroup | None = None
        self._closing = ExitStack()

    def prepare(self) -> None:
        if self._learns_in_actor:
            self._hire()
        else:
            self._hire_learner()
        envs = self._plan.training.num_envs * max(self._settings.num_env_runners, 1)
        self._buffers: dict[str, BufferSpec] = {}
        for name, state in self.learner.initial_states().items():
            policy = self._plan.policies[name]
            if isinstance(policy.settings, ReplaySettings):
                self._buffers[name] = buffer_spec(policy.settings, policy.module_spec, state, envs)

    def start(self, start: Checkpoint | None) -> None:
        settings = self._settings
        if not self._learns_in_actor:
            self._hire()
        self._check_machine()
        if isinstance(settings, AsynchronousSettings):
            self.learner.busy_cores = self._placement.neighbours(self.runners.pool, self.learner.pool)
        course: TrainingStep
        if isinstance(settings, OnPolicySettings):
            course = OnPolicyStep(settings, self.learner)
        else:
            assert isinstance(settings, ReplaySettings) and self.replay
            self.replay.start(self._buffers, start.replay if start else (), self._progress.env_steps)
            course = ReplayStep(settings, self.learner, self.replay, self._progress)
        self.flow = flow_type(settings)(settings, self.runners, course)

    def deliver_to(self, folder: RunFolder) -> None:
        self._folder = folder
        for group in filter(None, (self.runners, self.evaluation_runners)):
            self._begin(group)

    def start_evaluators(self) -> EnvRunnerGroup:
        """For a run that evaluates only on request."""
        self._placement.admit([self._roles.evaluation_runners])
        group = self._group(self._plan.evaluation, self._roles.evaluation_runners)
        try:
            self._placement.wait()
            self._begin(group)
        except BaseException:
            group.close()
            raise
        self.evaluation_runners = group
        return group

    def replay_chunks(self) -> Iterable[ReplayChunk]:
        """What a checkpoint is to hold of it."""
        stored = isinstance(self._settings, ReplaySettings) and self._settings.store_buffer_in_checkpoints
        return self.replay.export() if stored and self.replay else ()

    def restarts(self) -> dict[str, int]:
        """By role, over the whole run."""
        restarts = {name: sum(pool.restarts) for name, pool in self.pools.items()}
        return {
            key: self._progress.restarts.get(key, 0) + restarts.get(role.name, 0)
            for key, role in self._roles._asdict().items()
        }

    def close(self) -> None:
        self._closing.close()

    def _hire(self) -> None:
        """All the roles are asked for at once, so that they start side by side and one message names all that wait."""
        plan, roles = self._plan, self._roles
        running = roles.running(self._settings)
        self._placement.admit(running)
        running.sort(key=lambda role: not (role.gpus or role.resources))  # first those that few nodes suit
        for role in running:
            if role is roles.learner:
                if self._learns_in_actor:  # otherwise `prepare` has made it
                    self._hire_learner()
            elif role is roles.env_runners:
                self.runners = self._group(plan.training, role)
            elif role is roles.evaluation_runners:
                self.evaluation_runners = self._group(plan.evaluation, role)
            elif isinstance(self._settings, ReplaySettings):
                self.replay = ReplayClient(role, self._placement, plan.training.seed, self._progress.iteration)
                self._keep(self.replay.pool)
        self._placement.wait()
        for pool in self.pools.values():
            pool.preempts = None if pool is self.runners.pool else self.runners.pool

    def _hire_learner(self) -> None:
        plan = self._plan
        self.learner = LearnerClient(
            plan.settings, plan.policies, self._roles.learner, self._placement, self._progress.iteration
        )
        self._keep(self.learner.pool)

    def _group(self, spec: EnvRunnerSpec, role: PoolSpec) -> EnvRunnerGroup:
        group = EnvRunnerGroup(spec, role, self._placement, self._screen, self._progress.iteration)
        self._closing.callback(group.close)
        self.pools[role.name] = group.pool
        return group

    def _keep(self, pool: Pool) -> None:
        self._closing.callback(pool.close)
        self.pools[pool.spec.name] = pool

    def _begin(self, group: EnvRunnerGroup) -> None:
        folder = self._folder
        group.start(
            VideoDownloader(video_folder(folder.path, group.spec.settings.record_env), folder.videos_elsewhere())
        )

    def _check_machine(self) -> None:
        settings = self._settings
        asked = self._placement.granted(self._roles.learner).gpus if self._learns_in_actor else settings.num_gpus
        if asked and not self.learner.has_gpu():
            where = "on the learner's node" if self._learns_in_actor else "where the driver runs"
            problem = f"num_gpus is {settings.num_gpus:g}, but {settings.framework} finds no GPU {where}"
            if not self._placement.single_machine:
                advice = "" if self._learns_in_actor else " num_learners: 1 puts the learner on a node that has one."
                raise ConfigError(f"{problem}.{advice}", "num_gpus")
            logger.warning("%s, so the learner uses the CPU.", problem)
        roles = self._roles
        for role in (roles.env_runners, roles.evaluation_runners, roles.replay_shards):
            # The two kinds of runner may each have these only because the other needs them.
            special = replace(role, cpus=0).needs
            if special and not any(other.count and replace(other, cpus=0).needs == special for other in roles):
                logger.warning("The %s is in the driver, so it reserves no %s.", role.name, " or ".join(special))
        if settings.local_mode and settings.evaluation_parallel_to_training:
            logger.warning("Local mode has one process, so evaluation takes turns with training.")
