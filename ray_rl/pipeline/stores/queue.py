"""The stores whose steps are learned from as one batch, and then dropped."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from ray_rl.config import run_defaults
from ray_rl.config.algorithm import WHOLE_BATCH
from ray_rl.core.errors import ConfigError
from ray_rl.core.fragment import Fragment, cut_short, join
from ray_rl.core.result import VALIDATION_LOSS
from ray_rl.env_runners.rollout import Rollout
from ray_rl.env_runners.sampling.fragment_spec import FragmentSpec
from ray_rl.learners.offline import OfflineLearner
from ray_rl.learners.on_policy import OnPolicyLearner
from ray_rl.learners.spec import LearnerSpec
from ray_rl.learners.worker import LearnerWorker
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.pipeline.clients.learner import LearnerClient
from ray_rl.pipeline.crew import Crew
from ray_rl.pipeline.iteration import Progress
from ray_rl.pipeline.stores.base import Store, TrainingStep
from ray_rl.storage.checkpoint import PolicyState

_WARMUP_BATCHES = 10
_WARMUP_STEPS = 20_000


class Queue(Store):
    """Collects fragments. Any learner but `OnPolicyLearner` takes them from older weights, and values them anew."""

    def __init__(self, settings: Any, learner_type: type[OnPolicyLearner]) -> None:
        super().__init__(settings, learner_type)
        self._stale = learner_type is not OnPolicyLearner
        self.batch_env_steps = settings.train_batch_size

    def fragment_spec(self) -> FragmentSpec:
        return FragmentSpec(policy_outputs=True, next_values=not self._stale, for_replay=False)

    def gradient_step(self, settings: Any) -> tuple[str, int]:
        return "minibatch_size", settings.steps_in_a_minibatch

    def learner_spec(self, spec: LearnerSpec, settings: Any) -> LearnerSpec:
        images = spec.module_spec.observations.has_images
        epochs = settings.num_epochs or run_defaults.num_epochs(images=images)
        # A minibatch that is larger than the batch would be refused as a setting, so it is not listed.
        minibatch = spec.batch_size if spec.batch_size <= settings.train_batch_size else None
        return replace(
            spec,
            num_epochs=epochs,
            log_std_lr_scale=settings.log_std_lr_scale,
            whole_batches=settings.minibatch_size == WHOLE_BATCH,
            value_warmup=self._settings.value_warmup_timesteps or 0,
            used=spec.used | {"minibatch_size": minibatch, "num_epochs": epochs},
        )

    def check(self, settings: Any, module_spec: ModuleSpec, *, multi_agent: bool) -> None:
        batch = settings.train_batch_size
        minibatch = settings.minibatch_size
        if minibatch in (None, WHOLE_BATCH):
            return
        if minibatch > batch and not multi_agent:  # an env step may hold many agents' steps
            raise ConfigError(
                f"minibatch_size ({minibatch}) is larger than train_batch_size ({batch}).", "minibatch_size"
            )
        length = module_spec.sequence_length
        if module_spec.model.recurrent and minibatch < length:
            raise ConfigError(
                f"minibatch_size ({minibatch}) is less than model.max_seq_len ({length}).", "minibatch_size"
            )

    def settings_to_go_on(self, starts: list[PolicyState], env_steps: int) -> dict[str, Any]:
        """A clone's advantages are noise until its value function has caught up with it."""
        if self._settings.value_warmup_timesteps is not None:
            return {}
        whole = max(_WARMUP_BATCHES * self._settings.train_batch_size, _WARMUP_STEPS)
        left = 0
        for start in starts:
            if start.module_spec["heads"]["value"]:
                own = whole if start.learner["offline"] else start.learner["value_warmup_left"]
                left = max(left, own)
        return {"value_warmup_timesteps": env_steps + left} if left else {}

    def start(self, crew: Crew, busy_cores: int, progress: Progress) -> TrainingStep:
        return QueueStep(crew.learner, busy_cores, self._settings.train_batch_size)


class ShuffleBuffer(Store):
    """Holds some of a dataset's episodes at a time, for one pass in random order."""

    def __init__(self, settings: Any) -> None:
        super().__init__(settings, OfflineLearner)

    def fragment_spec(self) -> FragmentSpec:
        return FragmentSpec(policy_outputs=True, next_values=True, for_replay=False)

    def learner_spec(self, spec: LearnerSpec, settings: Any) -> LearnerSpec:
        return replace(spec, measures=(VALIDATION_LOSS,))

    def start(self, crew: Crew, busy_cores: int, progress: Progress) -> TrainingStep:
        return QueueStep(crew.learner, busy_cores, self._settings.train_batch_size)


class QueueStep(TrainingStep):
    """Queues fragments until they make a training batch, and learns from them once."""

    def __init__(self, learner: LearnerClient, busy_cores: int, batch_size: int) -> None:
        super().__init__(learner, busy_cores)
        self._batch_size = batch_size
        self._numbers: dict[int, int] = {}  # of each runner's last rollout
        self._empty()

    def begin_iteration(self, progress: Progress) -> None:
        super().begin_iteration(progress)
        self._empty()  # an interrupted iteration may have left some

    def add(self, runner: int, rollout: Rollout) -> None:
        if rollout.number and self._numbers.get(runner) != rollout.number - 1:  # no return may run on across the gap
            for by_runner in self._queue.values():
                if earlier := by_runner.get(runner):
                    by_runner[runner] = [cut_short(join(earlier))]
        self._numbers[runner] = rollout.number
        for name, fragment in rollout.fragments.items():
            self._queue[name].setdefault(runner, []).append(fragment)
        self._queued_steps += rollout.env_steps

    def learn(self, *, batch_complete: bool = False) -> bool:
        steps = self._queued_steps
        if steps < self._batch_size and not batch_complete:
            return False
        fragments = {}
        for name, by_runner in self._queue.items():
            fragments[name] = {runner: join(by_runner[runner]) for runner in sorted(by_runner)}
        self._empty()
        self._tell_of_episodes()  # first, so that whatever answers to them does so in this update
        before = self.updates
        self._record(self._learner.call(LearnerWorker.learn, fragments, self._env_steps))
        self._env_steps += steps
        self.updates_per_env_step = max(self.updates_per_env_step, (self.updates - before) / max(steps, 1))
        return True

    def _empty(self) -> None:
        self._queue: dict[str, dict[int, list[Fragment]]] = defaultdict(dict)  # by policy, then by runner
        self._queued_steps = 0
