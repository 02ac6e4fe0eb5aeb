"""Every worker of a run: starting them, wiring them into a flow, and ending them."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

from ray_rl.cluster.placement import Placement, Reservation
from ray_rl.cluster.pool import Pool, Role
from ray_rl.config.flows import AsynchronousSettings, OnPolicySettings, ReplaySettings
from ray_rl.envs.rendering import has_display
from ray_rl.errors import ConfigError
from ray_rl.flows import Flow, flow_type
from ray_rl.flows.course import Course, OnPolicyCourse
from ray_rl.flows.replay import ReplayCourse
from ray_rl.learning.group import LearnerGroup
from ray_rl.plan import Plan
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.plan import buffer_spec
from ray_rl.replay.shards import Shards
from ray_rl.roles import Roles
from ray_rl.runners.env_runner import RunnerSpec
from ray_rl.runners.group import RunnerGroup
from ray_rl.runs.checkpoint import Checkpoint, ReplayChunk
from ray_rl.runs.folder import RunFolder, video_folder
from ray_rl.runs.results import Progress
from ray_rl.video.delivery import Delivery
from ray_rl.video.window import Screen

logger = logging.getLogger(__name__)


class Crew:
    """`prepare` finds whatever is wrong with the networks, before any actor starts unless the learner is one."""

    learners: LearnerGroup
    runners: RunnerGroup
    flow: Flow

    def __init__(self, plan: Plan, progress: Progress, reservation: Reservation | None) -> None:
        self._plan, self._settings, self._progress = plan, plan.settings, progress
        self._roles = Roles.of(plan.settings)
        self._placement = Placement(
            local=plan.settings.local_mode,
            start_timeout_s=plan.settings.actor_start_timeout_s,
            failures=plan.settings.num_consecutive_failures_tolerance,
            reservation=reservation,
        )
        self._learns_in_actor = bool(plan.settings.num_learners) and not plan.settings.local_mode
        self._screen = Screen(present=has_display())
        self._pools: dict[str, Pool] = {}
        self._shards: Shards | None = None
        self.evaluators: RunnerGroup | None = None
        self._closing = ExitStack()

    def prepare(self) -> None:
        if self._learns_in_actor:
            self._hire()
        else:
            self._hire_learner()
        envs = self._plan.training.num_envs * max(self._settings.num_env_runners, 1)
        self._buffers: dict[str, BufferSpec] = {}
        for name, state in self.learners.initial_states().items():
            policy = self._plan.policies[name]
            if isinstance(policy.settings, ReplaySettings):
                self._buffers[name] = buffer_spec(policy.settings, policy.blueprint, state, envs)

    def start(self, start: Checkpoint | None) -> None:
        settings = self._settings
        if not self._learns_in_actor:
            self._hire()
        self._check_machine()
        if isinstance(settings, AsynchronousSettings):
            self.learners.busy_cores = self._placement.neighbours(self.runners.pool, self.learners.pool)
        course: Course
        if isinstance(settings, OnPolicySettings):
            course = OnPolicyCourse(settings, self.learners)
        else:
            assert isinstance(settings, ReplaySettings) and self._shards
            self._shards.start(self._buffers, start.replay if start else (), self._progress.env_steps)
            course = ReplayCourse(settings, self.learners, self._shards, self._progress)
        self.flow = flow_type(settings)(settings, self.runners, course)

    def deliver_to(self, folder: RunFolder) -> None:
        self._folder = folder
        for group in filter(None, (self.runners, self.evaluators)):
            self._begin(group)

    def start_evaluators(self) -> RunnerGroup:
        """For a run that evaluates only on request."""
        self._placement.admit([self._roles.evaluation_runners])
        group = self._group(self._plan.evaluation, self._roles.evaluation_runners)
        try:
            self._placement.wait()
            self._begin(group)
        except BaseException:
            group.close()
            raise
        self.evaluators = group
        return group

    def replay(self) -> Iterable[ReplayChunk]:
        """What a checkpoint is to hold of it."""
        stored = isinstance(self._settings, ReplaySettings) and self._settings.store_buffer_in_checkpoints
        return self._shards.export() if stored and self._shards else ()

    def restarts(self) -> dict[str, int]:
        """By role, over the whole run."""
        lives = {name: sum(pool.lives) for name, pool in self._pools.items()}
        return {
            key: self._progress.restarts.get(key, 0) + lives.get(role.name, 0)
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
                self.evaluators = self._group(plan.evaluation, role)
            elif isinstance(self._settings, ReplaySettings):
                self._shards = Shards(role, self._placement, plan.training.seed, self._progress.iteration)
                self._keep(self._shards.pool)
        self._placement.wait()
        for pool in self._pools.values():
            pool.outranks = None if pool is self.runners.pool else self.runners.pool

    def _hire_learner(self) -> None:
        plan = self._plan
        self.learners = LearnerGroup(
            plan.settings, plan.policies, self._roles.learner, self._placement, self._progress.iteration
        )
        self._keep(self.learners.pool)

    def _group(self, spec: RunnerSpec, role: Role) -> RunnerGroup:
        group = RunnerGroup(spec, role, self._placement, self._screen, self._progress.iteration)
        self._closing.callback(group.close)
        self._pools[role.name] = group.pool
        return group

    def _keep(self, pool: Pool) -> None:
        self._closing.callback(pool.close)
        self._pools[pool.role.name] = pool

    def _begin(self, group: RunnerGroup) -> None:
        folder = self._folder
        group.start(Delivery(video_folder(folder.path, group.spec.settings.record_env), folder.videos_elsewhere()))

    def _check_machine(self) -> None:
        settings = self._settings
        asked = self._placement.granted(self._roles.learner).gpus if self._learns_in_actor else settings.num_gpus
        if asked and not self.learners.has_gpu():
            where = "on the learner's node" if self._learns_in_actor else "where the driver runs"
            problem = f"num_gpus is {settings.num_gpus:g}, but {settings.framework} finds no GPU {where}"
            if not self._placement.lone:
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
