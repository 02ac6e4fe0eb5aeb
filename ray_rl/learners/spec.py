"""What a learner is made from. The driver resolves the settings into these values."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ray_rl.algorithms.base import Algorithm
from ray_rl.backends.base import Adam
from ray_rl.config.values import Schedule
from ray_rl.core import Metrics
from ray_rl.core.result import VALIDATION_LOSS
from ray_rl.modules.module_spec import ModuleSpec
from ray_rl.storage.checkpoint import PolicyState


@dataclass(frozen=True)
class LearnerSpec:
    """One policy's learner."""

    module_spec: ModuleSpec
    make_algorithm: Callable[[], Algorithm]
    trained: bool  # False for a frozen policy
    start: PolicyState | None  # the stored state that it is loaded from
    seed: int  # of the initial weights
    schedules: dict[str, Schedule]  # the learning rates and the algorithm's `scheduled` settings, by name
    grad_clip: float | None
    compiled: bool  # the backend may trace the gradient step
    batch_size: int  # agent steps in one gradient step
    num_epochs: int = 1  # on-policy
    whole_batches: bool = False  # on-policy: a batch with more steps than `batch_size` is still one gradient step
    reward_gamma: float | None = None  # on-policy: the discount that rewards are normalised with, if they are
    burn_in: int = 0  # replay
    prioritized: bool = False  # replay
    zero_init_states: bool = False  # replay
    l2_reg: float = 0.0
    adam: Adam = Adam()  # noqa: RUF009
    value_warmup: int = 0  # on-policy: the env steps for which only the value function learns
    traced: bool = False  # training episodes are recorded, so runners need any critic too

    def coefficients(self, algorithm: Algorithm, env_steps: int) -> dict[str, float]:
        return {name: value_at(schedule, env_steps) for name, schedule in self.schedules.items()} | algorithm.adapted

    def blank_metrics(self, algorithm: Algorithm, env_steps: int, steps: int = 0, target_updates: int = 0) -> Metrics:
        """The metrics of an iteration without updates: NaN for whatever only an update can measure."""
        metrics = dict.fromkeys([*algorithm.reports, "grad_norm"], math.nan) | self.coefficients(algorithm, env_steps)
        metrics |= {"vf_explained_var": math.nan} if algorithm.learns_values else {}
        metrics |= {VALIDATION_LOSS: math.nan} if algorithm.batch_kind == "offline" else {}
        metrics["num_optimizer_steps_lifetime"] = steps
        return metrics | ({"num_target_updates_lifetime": target_updates} if algorithm.target_update() else {})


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
