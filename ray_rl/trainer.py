"""The driver: it wires the parts of a run together and takes it one iteration at a time."""

import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ray_rl import origin
from ray_rl.backends import Backend
from ray_rl.cluster import private
from ray_rl.cluster.placement import Placement
from ray_rl.config import stored
from ray_rl.config.flows import OnPolicySettings, ReplaySettings
from ray_rl.envs.rendering import has_display
from ray_rl.envs.source import Registry
from ray_rl.errors import ConfigError, RayRLError
from ray_rl.evaluation.schedule import EvaluationSchedule
from ray_rl.flows import Flow, flow_type
from ray_rl.flows.course import Course, OnPolicyCourse
from ray_rl.flows.replay import ReplayCourse, replay_statistics
from ray_rl.learning.learners import Learners
from ray_rl.origin import Origin
from ray_rl.plan import make_plan, read_settings, roles
from ray_rl.replay.buffer import BufferSpec
from ray_rl.replay.plan import buffer_spec
from ray_rl.replay.shards import Shards
from ray_rl.runners.group import RunnerGroup
from ray_rl.runs import checkpoint, results
from ray_rl.runs.checkpoint import BEST, LATEST, Checkpoint, ReplayChunk
from ray_rl.runs.folder import RunFolder, video_folder
from ray_rl.runs.progress import Display
from ray_rl.runs.results import Progress, Result
from ray_rl.video.window import Screen

logger = logging.getLogger(__name__)


class Trainer:
    """Trains the policy that `config` describes. Use it in a `with` block, or call `close`.

    With `resume`, it goes on with the run in `run_dir` from its latest checkpoint.
    """

    _flow: Flow
    _learners: Learners
    _shards: Shards | None
    _evaluation: EvaluationSchedule | None
    _progress: Progress
    _folder: RunFolder
    _unsaved: Checkpoint | None  # the last whole iteration, until it is on disk
    _closing: ExitStack
    _closed: bool

    def __init__(self, config: Mapping[str, Any], *, resume: bool = False, trust_code: bool = False) -> None:
        self._open(
            origin.resumed(config, trust_code=trust_code) if resume else origin.fresh(config, trust_code=trust_code)
        )

    @classmethod
    def restore(cls, path: str | Path, *, trust_code: bool = False, **settings: Any) -> Self:
        """A trainer that goes on from a checkpoint, in a new run folder. Keywords override the stored settings."""
        return cls._from(origin.restored(path, settings, trust_code=trust_code))

    @property
    def run_dir(self) -> Path:
        return self._folder.path

    def train(self) -> Result:
        """Run one iteration. `result["done"]` says whether it met a `stop` condition."""
        self._require_open()
        began, settings = time.perf_counter(), self._plan.settings
        step = self._flow.step(self._progress)
        self._progress = self._progress.after(step.env_steps, step.episodes)
        result = self._progress.result(step.learners, self._plan.policies, step.runners | {"videos": step.videos})
        snapshot, evaluation = self._snapshot(), self._evaluation if settings.evaluation_interval else None
        try:
            if evaluation:
                evaluation.after_iteration(snapshot)
                result["evaluation"] = evaluation.report()
            result["time_total_s"] += time.perf_counter() - began
            self._stop_reason = results.stop_reason(settings.stop, result)
            result["done"] = self._stop_reason is not None
            if evaluation and result["done"]:
                evaluation.wait()
                last = evaluation.report()
                result["evaluation"] = last | {"videos": result["evaluation"]["videos"] + last["videos"]}
        finally:  # the iteration has been learned, whatever becomes of its evaluation
            self._progress = replace(self._progress, time_total_s=result["time_total_s"])
            self._unsaved = snapshot = replace(snapshot, progress=self._progress.to_json())
            self._folder.append(result)
        if not evaluation:
            self._offer_best(snapshot, result, "")
        if result["done"] or (settings.checkpoint_freq and self._progress.iteration % settings.checkpoint_freq == 0):
            self._write_latest()
        return result

    def fit(self, *, verbose: bool = True) -> Result:
        """Train until a `stop` condition is met, or for ever without one, and return the last result.

        If anything interrupts it, Ctrl-C included, the last whole iteration is saved first.
        """
        self._require_open()
        stop, result = self._plan.settings.stop, self._blank_result()
        self._stop_reason = results.stop_reason(stop, result) if self._progress.iteration else None
        with Display(enabled=verbose) as display:
            resumed = f", from iteration {self._progress.iteration}" if self._progress.iteration else ""
            display.say(
                f"Run folder: {self.run_dir}{resumed}" + ("" if stop else "\nNo stop condition: Ctrl-C saves and ends.")
            )
            try:
                while self._stop_reason is None:
                    result = self.train()
                    display.show(result)
            finally:
                self._write_latest()
            display.say(f"Stopped: {self._stop_reason}.")
            for name, place in (("Latest", LATEST), ("Best", BEST)):
                if (self.run_dir / place).exists():
                    display.say(f"{name} checkpoint: {self.run_dir / place}")
        return result | {"done": True}

    def evaluate(self) -> Result:
        """Evaluate the current weights now. The result is shaped like `result["evaluation"]`."""
        self._require_open()
        if self._evaluation is None:
            self._placement.admit([self._roles.evaluation])
            self._start_evaluation(self._group(training=False))
        assert self._evaluation
        return self._evaluation.now(self._snapshot())

    def save(self, folder: str | Path | None = None) -> str:
        """Write a checkpoint to `folder`, or to one in the run's folder named after the iteration. Returns its path."""
        path = Path(folder or self.run_dir).expanduser().absolute()
        if path.resolve() == self.run_dir.resolve():
            path = self._folder.numbered(self._progress.iteration)
        self._unsaved = self._snapshot()
        checkpoint.write(self._unsaved, path, self._replay())
        self._write_latest()
        return str(path)

    def close(self) -> None:
        """Wait for an evaluation round that is running, save the latest checkpoint, and end every actor and env."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._closed:
            return
        self._closed = True
        with self._closing:
            self._write_latest()
            if self._evaluation and kind is None:
                self._evaluation.wait()

    @classmethod
    def _from(cls, start: Origin, **site: Any) -> Self:
        trainer = cls.__new__(cls)
        trainer._open(start, **site)
        return trainer

    def _open(self, start: Origin, registry: Registry = private.registered_env, *, shared_cpus: bool = False) -> None:
        """Check everything that can be checked in this process, and only then start actors and touch the disk."""
        settings = read_settings(start.config)
        start.check_folder(settings)
        self._plan = plan = make_plan(settings, registry, start.checkpoint, trust_code=start.trust_code)
        settings, self._roles = plan.settings, roles(plan.settings)
        self._learners = Learners(settings, plan.policies)
        buffers = self._buffers()
        self._progress = Progress.from_json(start.checkpoint.progress) if start.checkpoint else Progress()
        results.check_stop(settings.stop, self._blank_result())
        self._stored_settings = stored.to_json(settings.as_dict())
        self._evaluation = self._shards = None
        self._unsaved = start.checkpoint
        self._closed = False

        self._placement = Placement(
            local=settings.local_mode, start_timeout_s=settings.actor_start_timeout_s, shared=shared_cpus
        )
        self._placement.admit(self._roles.running(settings))
        self._check_machine(self._learners.ops)
        self._screen = Screen(present=has_display())
        self._closing = ExitStack()
        try:
            self._folder = start.open_folder(settings)
            self._closing.callback(self._folder.close)
            runners = self._group(training=True)
            evaluators = self._group(training=False) if settings.evaluation_interval else None
            course = self._course(buffers, start.checkpoint)
            runners.start(self._progress.iteration, video_folder(self.run_dir, settings.record_env))
            if evaluators:
                self._start_evaluation(evaluators)
            self._folder.begin(self._stored_settings, self._progress.iteration)
        except BaseException:
            self._closing.close()
            raise
        self._flow = flow_type(settings)(settings, runners, course)

    def _buffers(self) -> dict[str, BufferSpec]:
        specs = {}
        for name, state in self._learners.initial_states().items():
            policy = self._plan.policies[name]
            if isinstance(policy.settings, ReplaySettings):
                specs[name] = buffer_spec(policy.settings, policy.blueprint, state)
        return specs

    def _course(self, buffers: dict[str, BufferSpec], start: Checkpoint | None) -> Course:
        settings = self._plan.settings
        if isinstance(settings, OnPolicySettings):
            return OnPolicyCourse(settings, self._learners)
        assert isinstance(settings, ReplaySettings)
        shards = Shards(
            buffers, self._roles.replay, self._placement, self._plan.training.seed, self._progress.iteration
        )
        self._closing.callback(shards.close)
        shards.start(start.replay if start else ())
        self._shards = shards if settings.store_buffer_in_checkpoints else None
        return ReplayCourse(settings, self._learners, shards, self._progress)

    def _replay(self) -> Iterable[ReplayChunk]:
        return self._shards.export() if self._shards else ()

    def _group(self, *, training: bool) -> RunnerGroup:
        spec, role = (
            (self._plan.training, self._roles.training) if training else (self._plan.evaluation, self._roles.evaluation)
        )
        group = RunnerGroup(spec, role, self._placement, self._screen)
        self._closing.callback(group.close)
        return group

    def _start_evaluation(self, runners: RunnerGroup) -> None:
        runners.start(self._progress.iteration, video_folder(self.run_dir, runners.spec.settings.record_env))
        self._evaluation = EvaluationSchedule(self._plan.settings, runners, self._scored)

    def _check_machine(self, ops: Backend) -> None:
        settings = self._plan.settings
        if settings.num_gpus and not ops.has_gpu():
            problem = f"num_gpus is {settings.num_gpus:g}, but {ops.name} finds no GPU where the driver runs"
            if not self._placement.lone:
                raise ConfigError(f"{problem}.", "num_gpus")
            logger.warning("%s, so the learner uses the CPU.", problem)
        if settings.local_mode and settings.evaluation_parallel_to_training:
            logger.warning("Local mode has one process, so evaluation takes turns with training.")

    def _snapshot(self) -> Checkpoint:
        policies = self._learners.states(self._progress.env_steps)
        return Checkpoint(self._stored_settings, self._progress.to_json(), policies, stored.to_json(self._plan.agents))

    def _scored(self, evaluated: Checkpoint, evaluation: Result) -> None:
        if self._plan.settings.evaluation_interval:
            self._offer_best(evaluated, evaluation, "evaluation/")
            self._folder.write_best()

    def _offer_best(self, candidate: Checkpoint, result: Result, prefix: str) -> None:
        metric, value = results.score_of(result["env_runners"], self._plan.training.learners)
        self._folder.offer_best(candidate, f"{prefix}env_runners/{metric}", value)

    def _write_latest(self) -> None:
        if self._unsaved:
            self._folder.write_latest(self._unsaved, self._replay())
            self._unsaved = None

    def _blank_result(self) -> Result:
        """A result with the run's counters, and NaN for whatever only an iteration can measure."""
        settings, steps = self._plan.settings, self._progress.env_steps
        replay = replay_statistics(settings, steps) if isinstance(settings, ReplaySettings) else {}
        learners = {name: report | replay for name, report in self._learners.blank_reports(steps).items()}
        result = self._progress.result(learners, self._plan.policies, flow_type(settings).blank())
        if self._plan.settings.evaluation_interval:
            result["evaluation"] = results.evaluation_result([], self._plan.policies, 0, [])
        return result

    def _require_open(self) -> None:
        if self._closed:
            raise RayRLError("this Trainer is closed. Trainer.restore(path) goes on from a checkpoint.")
