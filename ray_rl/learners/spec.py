"""What a learner is made from. The driver resolves the settings into these values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ray_rl.algorithms.assembly import Assembly
from ray_rl.algorithms.base import Algorithm
from ray_rl.backends.base import Adam
from ray_rl.config.values import Schedule
from ray_rl.core import Metrics
from ray_rl.learners.rewards import RewardScaling
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.checkpoint import PolicyState


@dataclass(frozen=True, kw_only=True)
class LearnerSpec:
    """One policy's learner. The pipeline's store chooses `learner_type`, and sets the fields that this reads."""

    learner_type: Any  # a subclass of `PolicyLearner`
    module_spec: ModuleSpec
    make_algorithm: Callable[[], Algorithm]
    trained: bool  # False for a frozen policy
    start: PolicyState | None  # the stored state that it is loaded from
    seed: int  # of the initial weights
    schedules: dict[str, Schedule]  # the learning rates and the algorithm's `scheduled` settings, by name
    grad_clip: float | None
    l2_reg: float
    adam: Adam
    compiled: bool  # the backend may compile the gradient step
    batch_size: int  # agent steps in one gradient step
    gamma: float
    rewards: RewardScaling | None = None  # None if they are learned from as they are
    traced: bool  # training episodes are recorded, so runners need any critic too
    from_dataset: bool
    measures: tuple[str, ...] = ()  # the metrics that the pipeline adds to the learner's
    used: dict[str, Any] = field(default_factory=dict)  # the values of the settings that have no fixed default

    # From a queue
    adapted: dict[str, float] = field(default_factory=dict)  # where "gamma" and "lr" start, if they follow the task
    lowest_gamma: float = 0.0
    log_std_lr_scale: float = 1.0
    lr_kl_target: float | None = None  # what an adapted "lr" follows
    noise_correlation: Schedule = 0.0
    num_epochs: int = 1
    whole_batches: bool = False  # a batch with more steps than `batch_size` is still one gradient step
    value_warmup: int = 0  # the env steps for which only the value function learns

    # From replay
    n_step: int = 1  # the most
    burn_in: int = 0
    prioritized: bool = False
    zero_init_states: bool = False

    def assemble(self) -> Assembly:
        return Assembly(self.make_algorithm(), self.module_spec.action_space)

    def scheduled_values(self, env_steps: int) -> dict[str, float]:
        return {name: value_at(schedule, env_steps) for name, schedule in self.schedules.items()}

    def blank_metrics(self, assembly: Assembly, env_steps: int) -> Metrics:
        """The metrics before any update: NaN for whatever only an update can measure."""
        metrics = dict.fromkeys([*assembly.reports, "grad_norm"], math.nan)
        metrics |= self.scheduled_values(env_steps) | assembly.initial_coefficients | self.adapted
        if assembly.algorithm.learns_values:
            metrics["vf_explained_var"] = math.nan
        metrics |= dict.fromkeys(self.measures, math.nan)
        metrics["num_optimizer_steps_lifetime"] = 0
        if assembly.target_update:
            metrics["num_target_updates_lifetime"] = 0
        return metrics


@dataclass(frozen=True)
class LearnerWorkerSpec:
    policies: dict[str, LearnerSpec]
    framework: str
    gpu: bool
    seed: int  # of minibatches and the losses' noise


def value_at(schedule: Schedule, env_steps: int) -> float:
    """A constant, or the straight line between a schedule's points, which stays level after the last."""
    if not isinstance(schedule, list):
        return float(schedule)
    steps, values = zip(*schedule, strict=True)
    return float(np.interp(env_steps, steps, values))
